//! The `groupbyattrs` processor: moves attributes up to the resource, and merges what is then alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use deepspan_core::data::Signal;
use deepspan_core::data::attributes::split_key_value;
use deepspan_core::data::fields::{
    exponential_point, histogram_point, log_record, metric, metric_data, number_point, request,
    resource, resource_group, scope_group, span, summary_point,
};
use deepspan_core::data::wire::{self, Put, Wire};
use deepspan_core::engine::{Context, Processor, ProcessorConfig, ProcessorFactory};
use deepspan_ottl::{self as ottl, MAX_VALUE_BYTES};
use foldhash::HashMap;
use serde::Deserialize;

use super::{Edit, Request, Version, editor};

pub const FACTORY: ProcessorFactory = ProcessorFactory {
    name: "groupbyattrs",
    aliases: &["group_by_attrs"],
    signals: Signal::ALL,
    read: |section| Box::new(section.read::<GroupBy>()),
};

/// For each type of metric, the field of its data and that of its points' attributes.
const METRIC_TYPES: [(u32, u32); 5] = [
    (metric::GAUGE, number_point::ATTRIBUTES),
    (metric::SUM, number_point::ATTRIBUTES),
    (metric::HISTOGRAM, histogram_point::ATTRIBUTES),
    (metric::EXPONENTIAL_HISTOGRAM, exponential_point::ATTRIBUTES),
    (metric::SUMMARY, summary_point::ATTRIBUTES),
];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct GroupBy {
    keys: Vec<String>,
}

impl ProcessorConfig for GroupBy {
    fn build(&self, context: &Context, _: Signal) -> Result<Arc<dyn Processor>> {
        Ok(editor(context, self.clone()))
    }
}

/// A message that is being put together, whose children are told apart by their other fields.
#[derive(Default)]
struct Branch {
    fields: Vec<u8>,
    children: Vec<(u32, Branch)>,
    positions: HashMap<(u32, Vec<u8>), usize>,
}

impl Branch {
    /// `size` counts the bytes of the branches that are made.
    fn child(&mut self, (number, header): &(u32, Vec<u8>), size: &mut usize) -> &mut Self {
        let position = *self.positions.entry((*number, header.clone())).or_insert_with(|| {
            *size += header.len();
            self.children.push((*number, Self { fields: header.clone(), ..Self::default() }));
            self.children.len() - 1
        });
        &mut self.children[position].1
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.fields);
        self.children
            .iter()
            .for_each(|(number, child)| out.put_message(*number, |out| child.encode(out)));
    }
}

fn without(message: &[u8], number: u32) -> Vec<u8> {
    wire::fields(message)
        .filter(|field| field.number != number)
        .flat_map(|field| field.raw)
        .copied()
        .collect()
}

/// The items of a record, which are itself or its points.
struct Items<'a> {
    /// The messages between the scope and them.
    above: Vec<(u32, Vec<u8>)>,
    number: u32,
    attribute_field: u32,
    encoded: Vec<&'a [u8]>,
}

fn items(record: &[u8], signal: Signal) -> Option<Items<'_>> {
    let itself = |attribute_field| Items {
        above: Vec::new(),
        number: scope_group::RECORDS,
        attribute_field,
        encoded: vec![record],
    };
    match signal {
        Signal::Traces => Some(itself(span::ATTRIBUTES)),
        Signal::Logs => Some(itself(log_record::ATTRIBUTES)),
        Signal::Metrics => METRIC_TYPES.iter().find_map(|&(kind, attribute_field)| {
            let data = wire::repeated(record, kind).last()?;
            let above = vec![
                (scope_group::RECORDS, without(record, kind)),
                (kind, without(data, metric_data::DATA_POINTS)),
            ];
            Some(Items {
                above,
                number: metric_data::DATA_POINTS,
                attribute_field,
                encoded: wire::repeated(data, metric_data::DATA_POINTS).collect(),
            })
        }),
    }
}

impl GroupBy {
    /// The header of the item's new resource, and the item without the attributes that moved there.
    fn lift(&self, group: &[u8], item: &[u8], attribute_field: u32) -> (Vec<u8>, Vec<u8>) {
        let resource = wire::bytes_field(group, resource_group::RESOURCE);
        let by_key = |pair| (split_key_value(pair).0, pair);
        let (mut attributes, mut rest) = (
            BTreeMap::from_iter(wire::repeated(resource, resource::ATTRIBUTES).map(by_key)),
            Vec::new(),
        );
        for field in wire::fields(item) {
            match field.value {
                Wire::Bytes(pair)
                    if field.number == attribute_field
                        && self.keys.iter().any(|key| key.as_bytes() == by_key(pair).0) =>
                {
                    attributes.extend([by_key(pair)]);
                }
                _ => rest.extend_from_slice(field.raw),
            }
        }
        let mut header = Vec::new();
        header.put_message(resource_group::RESOURCE, |out| {
            attributes.values().for_each(|pair| out.put_bytes_field(resource::ATTRIBUTES, pair));
            out.extend(without(resource, resource::ATTRIBUTES));
        });
        wire::fields(group)
            .filter(|field| field.number > resource_group::SCOPES)
            .for_each(|field| header.extend(field.raw));
        (header, rest)
    }
}

impl Edit for GroupBy {
    fn apply(&self, request: &mut Request<'_>) -> ottl::Result<()> {
        let (mut root, mut size) = (Branch::default(), 0);
        for group in wire::repeated(request.version.bytes(), request::RESOURCES) {
            let resource = without(group, resource_group::SCOPES);
            for scope in wire::repeated(group, resource_group::SCOPES) {
                let header = (resource_group::SCOPES, without(scope, scope_group::RECORDS));
                for items in wire::repeated(scope, scope_group::RECORDS)
                    .filter_map(|record| items(record, request.signal))
                {
                    for item in &items.encoded {
                        let (resource, item) = self.lift(&resource, item, items.attribute_field);
                        let scope = root
                            .child(&(request::RESOURCES, resource), &mut size)
                            .child(&header, &mut size);
                        let parent = items
                            .above
                            .iter()
                            .fold(scope, |branch, above| branch.child(above, &mut size));
                        parent.fields.put_bytes_field(items.number, &item);
                        if size > MAX_VALUE_BYTES {
                            return Err("the groups' resources are too large".into());
                        }
                    }
                }
            }
        }
        let mut grouped = Vec::with_capacity(request.version.bytes().len());
        root.encode(&mut grouped);
        request.version = Version::Encoded(grouped);
        Ok(())
    }
}
