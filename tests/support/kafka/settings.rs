//! Changing the settings of a topic that exists.

use std::collections::BTreeMap;

use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ConfigSource, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;

use super::topic::block_on;
use super::{Topic, client_config};
use crate::support::{PATIENCE, eventually, eventually_some};

impl Topic {
    /// Changes one setting, such as `max.message.bytes`, keeps the others, and waits until the broker has it.
    pub fn configure(&self, name: &str, value: &str) {
        let admin = client_config(&self.brokers).create().unwrap();
        let mut settings = eventually_some("the topic's settings", PATIENCE, || self.own_settings(&admin));
        settings.insert(name.to_owned(), value.to_owned());
        // The request replaces all of the topic's own settings.
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(&self.name));
        change.entries = settings.iter().map(|(name, value)| (&**name, &**value)).collect();
        block_on(admin.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        eventually("the broker to have the setting", PATIENCE, || {
            self.own_settings(&admin).as_ref() == Some(&settings)
        });
    }

    fn own_settings(&self, admin: &AdminClient<DefaultClientContext>) -> Option<BTreeMap<String, String>> {
        let (topic, options) = (ResourceSpecifier::Topic(&self.name), AdminOptions::new());
        let entries = block_on(admin.describe_configs([&topic], &options)).ok()?.remove(0).ok()?.entries;
        let own = entries.into_iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        Some(own.map(|entry| (entry.name, entry.value.unwrap_or_default())).collect())
    }
}
