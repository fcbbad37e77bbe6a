//! The environment tag by which a Weir process identifies its descendants.

pub(crate) struct ProcessTag {
    /// The name of the variable that descendants inherit, whose value is a child's serial number. The name is unique to
    /// one Weir process, so under nested runs a descendant has one variable for each.
    pub env_var: String,
    /// The start time of the Weir process, in OS-specific units.
    pub parent_start_time: u64,
}
