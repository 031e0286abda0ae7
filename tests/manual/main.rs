//! The pages that only call the standard ops.

mod coming_from {
    include!(concat!(env!("OUT_DIR"), "/coming_from.rs"));
}

mod devices {
    include!(concat!(env!("OUT_DIR"), "/devices.rs"));
}

#[expect(dead_code, reason = "no op here has the sharding rule")]
mod distributed {
    include!(concat!(env!("OUT_DIR"), "/distributed.rs"));
}

mod graphs {
    include!(concat!(env!("OUT_DIR"), "/graphs.rs"));
}

mod profiling {
    include!(concat!(env!("OUT_DIR"), "/profiling.rs"));
}

mod input_preparation {
    include!(concat!(env!("OUT_DIR"), "/input_preparation.rs"));
}

mod standard_ops {
    include!(concat!(env!("OUT_DIR"), "/standard_ops.rs"));
}

mod tensors {
    include!(concat!(env!("OUT_DIR"), "/tensors.rs"));
}

#[test]
fn every_standard_op_is_listed() {
    let page = include_str!("../../docs/standard-ops.md");
    let names =
        include_str!("../../ops.yaml").lines().filter_map(|line| line.strip_prefix("- op: "));
    let missing: Vec<_> = names.filter(|name| !page.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
