//! The filters of templates.

use super::*;

const RECORD: &str = r#"{"email":" Ann@X.org ","none":null,"empty":"","price":2.675,"text":"-0.5","at":"2025-01-31T20:00:00Z","seconds":1735689600,"ms":1735689600250,"local":"2025-01-31 23:30:00","city":"Tromsø","list":[1]}"#;

fn pushing(template: &str) -> Pipeline {
    sink(&format!("commands: [[RPUSH, out, {}]]", json!(template)))
}

#[test]
fn each_filter_gives_what_its_name_says() {
    let cases = [
        ("{{ email | trim | lower }}", "ann@x.org"),
        ("{{city|upper}}", "TROMSØ"),
        (
            "{{ absent.deep | default('un}}, known') }} {{ none | lower | default(0) }} <{{ empty | default(\"x\") }}>",
            "un}}, known 0 <>",
        ),
        ("{{ @headers.trace | default('-') }}{{ @key.id | default('-') }}", "--"),
        (
            "{{ price | round(2) }} {{ price | round }} {{ text | round }} {{ seconds | round(-3) }}",
            "2.68 3 -1 1735690000",
        ),
        ("{{ at | date('%Y-%m-%d', 'Asia/Shanghai') }} {{ at | date('%H') }}", "2025-02-01 20"),
        ("{{ seconds | date }} {{ ms | date }}", "2025-01-01T00:00:00Z 2025-01-01T00:00:00.25Z"),
        ("{{ local | date('%d %H:%M', 'Europe/Oslo') }} {{ ms | date('%G-W%V') }}", "31 23:30 2025-W01"),
        ("{{ absent | default(20250131) | date('%F') }}", "2025-01-31"),
        ("{{ empty | md5 }}", "d41d8cd98f00b204e9800998ecf8427e"),
        ("{{ empty | sha1 }}", "da39a3ee5e6b4b0d3255bfef95601890afd80709"),
        (
            "{{ absent | default('abc') | sha256 }}",
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        ),
    ];
    let effects = pushing(&cases.map(|(template, _)| template).join("\n")).preview(RECORD);
    assert_eq!(
        effects[0]["command"][2].as_str().unwrap().lines().collect::<Vec<_>>(),
        cases.map(|(_, text)| text)
    );
}

#[test]
fn a_value_that_a_filter_cannot_take_is_a_record_error() {
    for (template, fact) in [
        ("{{ absent | lower }}", "the field `absent` is missing"),
        ("{{ none | sha256 }}", "the field `none` is null"),
        ("{{ city | round }}", "`city | round`: `Tromsø` is not a number"),
        ("{{ city | date }}", "not an RFC 3339 time"),
        ("{{ list | lower }}", "the value is a list"),
    ] {
        assert_mentions(error(&pushing(template).preview(RECORD)[0]), &[fact]);
    }
}

#[test]
fn validate_checks_names_and_arguments() {
    for (template, fact) in [
        ("{{ a | lowercase }}", "the filters are default('unknown'), lower"),
        ("{{ a | default }}", "write it like default('unknown')"),
        ("{{ a | default(unknown) }}", "write it like default('unknown')"),
        ("{{ a | default: 'x' }}", "write it like default('unknown')"),
        ("{{ a | round 2 }}", "in brackets"),
        ("{{ a | round(1.5) }}", "write it like round(2)"),
        ("{{ a | trim('x') }}", "wrong arguments"),
        ("{{ a | date('yyyy-MM-dd') }}", "it has no %"),
        ("{{ a | date('%Y', 'Oslo') }}", "not an IANA time zone"),
        ("{{ lower(a) }}", "write a filter"),
    ] {
        pushing(template).command("validate", &[]).exits(2).mentions(&[fact]);
    }
}
