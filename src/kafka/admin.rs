//! The requests about a topic that the Rust wrapper offers only on a client of their own, or not at all.

#![allow(unsafe_code, reason = "these are librdkafka's C calls")]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::model::Name;

/// One request to one broker, with all that must be destroyed after it.
struct Exchange<'a, C: ClientContext> {
    client: &'a Client<C>,
    queue: *mut sys::rd_kafka_queue_t,
    options: *mut sys::rd_kafka_AdminOptions_t,
    reply: *mut sys::rd_kafka_event_t,
    timeout_ms: i32,
}

impl<'a, C: ClientContext> Exchange<'a, C> {
    fn new(
        client: &'a Client<C>,
        operation: sys::rd_kafka_admin_op_t,
        broker: i32,
        timeout: Duration,
    ) -> Self {
        let (timeout_ms, mut ignored) = (timeout.as_millis().min(3_600_000) as i32, [0; 64]);
        // SAFETY: the client is alive, and the buffer for an error has the length given.
        let (queue, options) = unsafe {
            let options = sys::rd_kafka_AdminOptions_new(client.native_ptr(), operation);
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options,
                timeout_ms,
                ignored.as_mut_ptr(),
                ignored.len(),
            );
            sys::rd_kafka_AdminOptions_set_broker(options, broker, ignored.as_mut_ptr(), ignored.len());
            (sys::rd_kafka_queue_new(client.native_ptr()), options)
        };
        Self { client, queue, options, reply: std::ptr::null_mut(), timeout_ms }
    }

    /// Waits for the reply, which lives as long as `self`. Gives `None` if the broker lacks the request.
    fn reply(&mut self) -> Result<Option<*mut sys::rd_kafka_event_t>, Code> {
        // SAFETY: the queue is alive, and the event is read only if there is one.
        let code = unsafe {
            self.reply = sys::rd_kafka_queue_poll(self.queue, self.timeout_ms + 100);
            if self.reply.is_null() {
                Code::OperationTimedOut
            } else {
                sys::rd_kafka_event_error(self.reply).into()
            }
        };
        match code {
            Code::NoError => Ok(Some(self.reply)),
            Code::UnsupportedFeature | Code::UnsupportedVersion => Ok(None),
            code => Err(code),
        }
    }
}

impl<C: ClientContext> Drop for Exchange<'_, C> {
    fn drop(&mut self) {
        // SAFETY: each object was made for this exchange, and is destroyed once.
        unsafe {
            if !self.reply.is_null() {
                sys::rd_kafka_event_destroy(self.reply);
            }
            sys::rd_kafka_AdminOptions_destroy(self.options);
            sys::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// Empty where the broker has no id to give.
pub fn topic_id<C: ClientContext>(
    client: &Client<C>,
    broker: i32,
    topic: Name,
    timeout: Duration,
) -> Result<String, Code> {
    let name = CString::new(topic.as_str()).map_err(|_| Code::InvalidTopic)?;
    let mut exchange =
        Exchange::new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, broker, timeout);
    // SAFETY: the collection and the request each copy what they are given.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        sys::rd_kafka_DescribeTopics(exchange.client.native_ptr(), topics, exchange.options, exchange.queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
    }
    let Some(reply) = exchange.reply()? else { return Ok(String::new()) };
    // SAFETY: the description belongs to the reply, and is copied while the exchange keeps that alive.
    unsafe {
        let mut count = 0;
        let described = sys::rd_kafka_DescribeTopics_result_topics(
            sys::rd_kafka_event_DescribeTopics_result(reply),
            &mut count,
        );
        if count == 0 || !sys::rd_kafka_TopicDescription_error(*described).is_null() {
            return Err(Code::UnknownTopicOrPartition);
        }
        let id = sys::rd_kafka_TopicDescription_topic_id(*described);
        if sys::rd_kafka_Uuid_most_significant_bits(id) == 0
            && sys::rd_kafka_Uuid_least_significant_bits(id) == 0
        {
            return Ok(String::new());
        }
        Ok(CStr::from_ptr(sys::rd_kafka_Uuid_base64str(id)).to_string_lossy().into_owned())
    }
}

/// Empty where the broker cannot tell, or may not tell this user.
pub fn topic_settings<C: ClientContext>(
    client: &Client<C>,
    broker: i32,
    topic: Name,
    timeout: Duration,
) -> Result<BTreeMap<String, String>, Code> {
    let name = CString::new(topic.as_str()).map_err(|_| Code::InvalidTopic)?;
    let mut exchange =
        Exchange::new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, broker, timeout);
    // SAFETY: the resource and the request each copy what they are given.
    unsafe {
        let mut resource = sys::rd_kafka_ConfigResource_new(
            sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
            name.as_ptr(),
        );
        sys::rd_kafka_DescribeConfigs(
            exchange.client.native_ptr(),
            &mut resource,
            1,
            exchange.options,
            exchange.queue,
        );
        sys::rd_kafka_ConfigResource_destroy(resource);
    }
    let mut settings = BTreeMap::new();
    let Some(reply) = exchange.reply()? else { return Ok(settings) };
    // SAFETY: the entries belong to the reply, and are copied while the exchange keeps that alive. Each list
    // has the length that its call gives. A resource that was refused has no entries.
    unsafe {
        let (mut resources, mut count) = (0, 0);
        let described = sys::rd_kafka_DescribeConfigs_result_resources(
            sys::rd_kafka_event_DescribeConfigs_result(reply),
            &mut resources,
        );
        if resources == 0 {
            return Ok(settings);
        }
        let entries = sys::rd_kafka_ConfigResource_configs(*described, &mut count);
        for entry in (0..count).map(|index| *entries.add(index)) {
            let (name, value) =
                (sys::rd_kafka_ConfigEntry_name(entry), sys::rd_kafka_ConfigEntry_value(entry));
            if !value.is_null() {
                settings.insert(
                    CStr::from_ptr(name).to_string_lossy().into(),
                    CStr::from_ptr(value).to_string_lossy().into(),
                );
            }
        }
    }
    Ok(settings)
}
