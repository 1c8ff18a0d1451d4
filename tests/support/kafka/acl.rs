//! A broker that enforces ACLs, and the SASL user's rights on it.

#![allow(unsafe_code, reason = "rdkafka has no safe calls for ACLs")]

use std::ffi::CString;
use std::ptr;
use std::sync::LazyLock;

use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_AclOperation_t::{self as Operation, *};
use rdkafka::bindings::rd_kafka_AclPermissionType_t::{self as Permission, *};
use rdkafka::bindings::rd_kafka_ResourcePatternType_t::RD_KAFKA_RESOURCE_PATTERN_LITERAL;
use rdkafka::bindings::rd_kafka_ResourceType_t::{self as Resource, *};
use rdkafka::bindings::{self as sys, rd_kafka_AclBinding_t, rd_kafka_queue_t, rd_kafka_t};
use rdkafka::client::DefaultClientContext;

use super::{Kafka, client_config};
use crate::support::{PATIENCE, eventually};

/// What [`Kafka::USERNAME`] may do to one topic, one group or the cluster.
///
/// Operations go by Kafka's names: `Read`, `Write`, `Create`, `Describe`, `DescribeConfigs` or `All`.
pub struct Acl {
    admin: AdminClient<DefaultClientContext>,
    resource: Resource,
    name: CString,
}

impl Kafka {
    /// A shared broker with an authorizer, started on first use. Never freeze or kill it.
    ///
    /// The plaintext listener may do anything. The SASL user may do anything to topics and groups until a
    /// test denies it, and nothing to the cluster.
    pub fn guarded() -> &'static Kafka {
        static GUARDED: LazyLock<Kafka> = LazyLock::new(|| {
            let kafka = Kafka::private(&[
                "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users=User:ANONYMOUS",
            ]);
            kafka.topic_acl("*").grant("All");
            kafka.group_acl("*").grant("All");
            kafka
        });
        &GUARDED
    }

    pub fn topic_acl(&self, topic: &str) -> Acl {
        self.acl(RD_KAFKA_RESOURCE_TOPIC, topic)
    }

    pub fn group_acl(&self, group: &str) -> Acl {
        self.acl(RD_KAFKA_RESOURCE_GROUP, group)
    }

    /// All tests on the broker share this one. `Create` here overrides its denial on any topic.
    pub fn cluster_acl(&self) -> Acl {
        self.acl(RD_KAFKA_RESOURCE_BROKER, "kafka-cluster")
    }

    fn acl(&self, resource: Resource, name: &str) -> Acl {
        let admin = client_config(&self.brokers()).create().unwrap();
        Acl { admin, resource, name: CString::new(name).unwrap() }
    }
}

impl Acl {
    /// Returns once the broker refuses the operation.
    pub fn deny(&self, operation: &str) {
        self.settle(operation, RD_KAFKA_ACL_PERMISSION_TYPE_DENY, true);
    }

    /// Lifts the denial of that same operation, and returns once the broker allows it.
    pub fn grant(&self, operation: &str) {
        self.settle(operation, RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW, true);
        self.settle(operation, RD_KAFKA_ACL_PERMISSION_TYPE_DENY, false);
    }

    /// The controller takes a change, and the broker, which answers the listing, enforces it a moment later.
    fn settle(&self, operation: &str, permission: Permission, is_wanted: bool) {
        let rule = Rule::new(self, operation_named(operation), permission);
        eventually("the broker to enforce the ACL", PATIENCE, || {
            let is_settled = rule.is_listed() == Some(is_wanted);
            if !is_settled {
                rule.change(is_wanted);
            }
            is_settled
        });
    }
}

fn operation_named(name: &str) -> Operation {
    match name {
        "All" => RD_KAFKA_ACL_OPERATION_ALL,
        "Read" => RD_KAFKA_ACL_OPERATION_READ,
        "Write" => RD_KAFKA_ACL_OPERATION_WRITE,
        "Create" => RD_KAFKA_ACL_OPERATION_CREATE,
        "Describe" => RD_KAFKA_ACL_OPERATION_DESCRIBE,
        "DescribeConfigs" => RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS,
        _ => panic!("no operation is called {name}"),
    }
}

/// One entry of an ACL, through librdkafka's C functions, which the Rust crate does not wrap.
struct Rule<'a> {
    acl: &'a Acl,
    binding: *mut rd_kafka_AclBinding_t,
    replies: *mut rd_kafka_queue_t,
}

impl Rule<'_> {
    fn new(acl: &Acl, operation: Operation, permission: Permission) -> Rule<'_> {
        let user = CString::new(format!("User:{}", Kafka::USERNAME)).unwrap();
        // SAFETY: the strings are copied, and the client outlives the rule.
        let (binding, replies) = unsafe {
            let binding = sys::rd_kafka_AclBinding_new(
                acl.resource,
                acl.name.as_ptr(),
                RD_KAFKA_RESOURCE_PATTERN_LITERAL,
                user.as_ptr(),
                c"*".as_ptr(),
                operation,
                permission,
                ptr::null_mut(),
                0,
            );
            (binding, sys::rd_kafka_queue_new(acl.admin.inner().native_ptr()))
        };
        assert!(!binding.is_null(), "librdkafka refuses the ACL");
        Rule { acl, binding, replies }
    }

    fn client(&self) -> *mut rd_kafka_t {
        self.acl.admin.inner().native_ptr()
    }

    /// Creates or deletes the entry. Only the listing tells whether that worked.
    fn change(&self, is_wanted: bool) {
        let request = if is_wanted { sys::rd_kafka_CreateAcls } else { sys::rd_kafka_DeleteAcls };
        // SAFETY: the request copies the binding, and is answered by one event, at the latest as it times out.
        unsafe {
            request(self.client(), [self.binding].as_mut_ptr(), 1, ptr::null(), self.replies);
            sys::rd_kafka_event_destroy(sys::rd_kafka_queue_poll(self.replies, -1));
        }
    }

    /// `None` if the broker did not say.
    fn is_listed(&self) -> Option<bool> {
        let mut count = 0;
        // SAFETY: as above; the result is read before its event is destroyed.
        unsafe {
            sys::rd_kafka_DescribeAcls(self.client(), self.binding, ptr::null(), self.replies);
            let event = sys::rd_kafka_queue_poll(self.replies, -1);
            let has_answered = sys::rd_kafka_event_error(event) as i32 == 0;
            sys::rd_kafka_DescribeAcls_result_acls(
                sys::rd_kafka_event_DescribeAcls_result(event),
                &mut count,
            );
            sys::rd_kafka_event_destroy(event);
            has_answered.then_some(count > 0)
        }
    }
}

impl Drop for Rule<'_> {
    fn drop(&mut self) {
        // SAFETY: both are this rule's own, and no request is under way.
        unsafe {
            sys::rd_kafka_queue_destroy(self.replies);
            sys::rd_kafka_AclBinding_destroy(self.binding);
        }
    }
}
