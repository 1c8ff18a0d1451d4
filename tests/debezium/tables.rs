//! A topic table that Debezium fills.

use super::capture::customers::*;
use super::*;

/// Puts the `column` of the row that each question's `key` finds, or `none`, in the hash `answers`.
struct Asking {
    rows: Topic,
    questions: Topic,
    redis: Redis,
    pipeline: Pipeline,
}

impl Asking {
    fn new(encoding: Encoding, options: &str, changes: &[Change]) -> Asking {
        let rows = Kafka::shared().topic(1);
        rows.send_all(changes);
        let table =
            format!("tables: {{rows: {{topic: {}, {}, {options}}}}}\n", rows.name, encoding.options());
        let rest = r#"
            sources: [{name: questions, topic: "${TOPIC}"}]
            stages:
              - name: answer
                lua:
                  source: |
                    function process(question, ctx)
                      local row = ctx.tables.rows[question.key]
                      question.answer = row and row[question.column] or "none"
                      return question
                    end
            sinks: [{name: answers, commands: [[HSET, answers, "{{ key }}.{{ column }}", "{{ answer }}"]]}]
        "#;
        let pipeline = Pipeline::new(&[encoding.registry_section(), table, dedent(rest)].concat());
        let (questions, redis, pipeline) = deploy(pipeline, &[]);
        Asking { rows, questions, redis, pipeline }
    }

    /// Asks until this is the answer.
    #[track_caller]
    fn expect(&self, etl: &Etl, key: &str, column: &str, answer: &str) {
        self.redis.run(&["DEL", "answers"]);
        etl.wait_eq(&format!("the {column} of row {key}"), Some(answer.to_owned()), || {
            self.questions.send(json!({"key": key, "column": column}));
            self.redis.hash("answers").remove(&format!("{key}.{column}"))
        });
    }
}

in_encodings!(a_table_follows_inserts_updates_deletes_and_key_changes: wrapped = Wrapped, bare = Bare, avro = Avro);

fn a_table_follows_inserts_updates_deletes_and_key_changes(encoding: Encoding) {
    let changes = encoding.changes("customers");
    let asking = Asking::new(encoding, "", &changes[..UPDATE]);
    let etl = asking.pipeline.start();
    asking.expect(&etl, "1", "born", "2026-03-05");
    asking.expect(&etl, "3", "name", "Cy");

    asking.rows.send_all(&encoding.changes("heartbeat"));
    // The delete has to do without its tombstone.
    asking.rows.send_all(changes[UPDATE..TOMBSTONE].iter().chain(&changes[KEY_CHANGE..TRUNCATE]));

    asking.expect(&etl, "4", "city", "Oslo");
    asking.expect(&etl, "20", "name", "Bob");
    asking.expect(&etl, "2", "name", "none");
    asking.expect(&etl, "3", "name", "none");
    assert_eq!(etl.status()["warnings"], json!([]));
}

#[test]
fn an_unavailable_column_keeps_its_old_value() {
    let asking = Asking::new(Encoding::Avro, "", &Encoding::Avro.changes("documents")[..2]);

    let etl = asking.pipeline.start();

    asking.expect(&etl, "1", "title", "final");
    asking.expect(&etl, "1", "body", &"long ".repeat(420));
}

#[test]
fn a_key_of_two_columns_is_its_json_unless_one_is_named() {
    for (options, key) in [("", r#"{"shop":"oslo","item":1}"#), ("key: item", "1")] {
        let asking = Asking::new(Encoding::Avro, options, &Encoding::Avro.changes("stock"));

        asking.expect(&asking.pipeline.start(), key, "count", "9");
    }
}

#[test]
fn a_truncate_empties_the_table() {
    let asking = Asking::new(Encoding::Avro, "", &Encoding::Avro.changes("customers"));
    let etl = asking.pipeline.start();
    asking.expect(&etl, "5", "name", "Eve");

    asking.expect(&etl, "1", "name", "none");
}

#[test]
fn a_row_that_lacks_an_unavailable_column_is_a_warning() {
    let asking = Asking::new(Encoding::Avro, "", &Encoding::Avro.changes("documents")[1..2]);
    let etl = asking.pipeline.start();

    asking.expect(&etl, "1", "body", "none");

    assert_mentions(&etl.status()["warnings"].to_string(), &["`body`", "REPLICA IDENTITY FULL"]);
}
