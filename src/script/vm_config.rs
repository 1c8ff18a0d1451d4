//! All that a VM is built from.

use std::sync::Arc;

use super::pulse::Pulse;
use crate::config::plan;
use crate::model::Name;
use crate::model::table::Tables;

pub struct VmConfig {
    pub script: plan::Script,
    pub stage: Name,
    pub tables: Tables,
    pub pulse: Arc<Pulse>,
}
