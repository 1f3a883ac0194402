//! Checks a Rust struct against the C struct that it stands for, as the compiled probe describes that.

use libbpf_rs::HasSize;
use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::{Composite, MemberAttr};

#[path = "../build/c_layouts.rs"]
#[expect(dead_code, reason = "only the build script translates")]
mod c_layouts;

/// In C, this is an array that an enum indexes.
const COUNTERS: &str = "Losses";

fn members(composite: &Composite<'_>) -> Vec<(String, usize)> {
    let placed = composite.iter().filter_map(|member| match member.attr {
        MemberAttr::Normal { offset } => {
            Some((member.name?.to_string_lossy().into_owned(), offset as usize / 8))
        }
        MemberAttr::BitField { .. } => None,
    });
    placed.collect()
}

pub fn assert_same_in_c(rust_name: &str, size: usize, fields: &[(&str, usize)]) {
    if rust_name == COUNTERS {
        let header = include_str!("../c/records.h").to_lowercase();
        let kinds =
            header.lines().filter_map(|line| line.strip_prefix("\tloss_")?.strip_suffix(','));
        return assert!(fields.iter().map(|it| it.0).eq(kinds.take(fields.len())));
    }
    let name = &c_layouts::c_name(rust_name)[..];
    let types = Btf::from_path(concat!(env!("OUT_DIR"), "/probe.bpf.o")).unwrap();
    let composite =
        types.type_by_kind::<Composite<'_>>().find(|it| it.name().is_some_and(|own| own == name));
    let composite = composite.unwrap_or_else(|| panic!("the probe describes no struct {name}"));
    let in_c = members(&composite);
    for (field, offset) in fields {
        assert!(
            in_c.contains(&(field.to_string(), *offset)),
            "{name} has no {field} at {offset}: {in_c:?}"
        );
    }
    assert_eq!(size, composite.size());
}
