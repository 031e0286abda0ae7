//! The pages that only call the standard ops.

/// Includes the examples of each page as a module of its name.
macro_rules! pages {
    ($($(#[$attribute:meta])* $page:ident),*) => {$(
        $(#[$attribute])*
        mod $page {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($page), ".rs"));
        }
    )*};
}

pages!(coming_from, devices, graphs, input_preparation, profiling, serving, standard_ops, tensors);
pages!(
    #[expect(dead_code, reason = "no op here has the sharding rule")]
    distributed
);

#[test]
fn every_standard_op_is_listed() {
    let page = include_str!("../../docs/standard-ops.md");
    let names =
        include_str!("../../ops.yaml").lines().filter_map(|line| line.strip_prefix("- op: "));
    let missing: Vec<_> = names.filter(|name| !page.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
