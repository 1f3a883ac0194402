//! Functions of whole metrics.

use deepspan_core::data::fields::{metric, metric_data, number_point, point, sum};
use deepspan_core::data::proto::metrics::v1::metric::Data;
use deepspan_core::data::proto::metrics::v1::{
    Metric, NumberDataPoint, exemplar, number_data_point,
};
use deepspan_core::data::wire::{self, Put};
use prost::Message as _;

use super::{Argument, Arguments, Function, aggregate, converter, editor};
use crate::view::{DATA_FIELD, Item, Level, Message, POINT_ATTRIBUTES_FIELD};
use crate::{Context, Result, Value};

const GAUGE: usize = 1;
const SUM: usize = 2;
const HISTOGRAM: usize = 3;
const SUMMARY: usize = 5;
const CUMULATIVE: u64 = 2;

pub const FUNCTIONS: &[Function] = &[
    editor("convert_sum_to_gauge", "", |_, item| {
        convert(item, SUM, GAUGE, &[]);
        Ok(())
    })
    .only_in(Context::Metric),
    editor(
        "convert_gauge_to_sum",
        "string_agg_temp:delta|cumulative monotonic:bool",
        |list, item| {
            let args = Arguments::new(list, item);
            let fields = sum_fields(temporality(args)?, args.bool_or(1, false)?);
            convert(item, GAUGE, SUM, &fields);
            Ok(())
        },
    )
    .only_in(Context::Metric),
    editor("extract_sum_metric", "monotonic:bool suffix?:str", |list, item| {
        extract(list, item, Total::Sum)
    })
    .only_in(Context::Metric),
    editor("extract_count_metric", "monotonic:bool suffix?:str", |list, item| {
        extract(list, item, Total::Count)
    })
    .only_in(Context::Metric),
    editor("copy_metric", "name?:str description?:str unit?:str", copy).only_in(Context::Metric),
    editor("scale_metric", "multiplier:any unit?:str", scale).only_in(Context::Metric),
    editor(
        "aggregate_on_attributes",
        "aggregation_function:sum|mean|min|max|median|count attributes?:list",
        |list, item| {
            let args = Arguments::new(list, item);
            let (function, keys) =
                (args.str(0)?, args.has(1).then(|| args.strings(1)).transpose()?);
            edit_decoded(item, |data| aggregate::on_attributes(data, &function, keys.as_deref()))
        },
    )
    .only_in(Context::Metric),
    converter("HasAttrKeyOnDatapoint", "key:str", |args| {
        Ok(Value::Bool(point_attribute(args)?.is_some()))
    })
    .only_in(Context::Metric),
    converter("HasAttrOnDatapoint", "key:str expected_val:str", |args| {
        let (found, expected) = (point_attribute(args)?, args.str(1)?);
        Ok(Value::Bool(found.is_some_and(|value| value.into_str().unwrap_or_default() == expected)))
    })
    .only_in(Context::Metric),
];

/// As in the Collector, only the first point that has the key counts.
fn point_attribute(args: Arguments<'_, '_>) -> Result<Option<Value<'static>>> {
    let (key, field) = (args.str(0)?, args.item.field(POINT_ATTRIBUTES_FIELD));
    let mut points = wire::repeated(
        args.item[Level::Data].source(metric_data::DATA_POINTS),
        metric_data::DATA_POINTS,
    );
    Ok(points.find_map(|point| Message::new(point, field).attribute(&key)).map(Value::into_owned))
}

fn temporality(args: Arguments<'_, '_>) -> Result<u64> {
    Ok(if *args.str(0)? == *b"delta" { 1 } else { CUMULATIVE })
}

/// The fields of a `Sum` other than its points.
fn sum_fields(temporality: u64, is_monotonic: bool) -> Vec<u8> {
    let mut fields = Vec::new();
    fields.put_varint_field(sum::AGGREGATION_TEMPORALITY, temporality);
    fields.put_varint_field(sum::IS_MONOTONIC, is_monotonic.into());
    fields
}

fn encoded(item: &mut Item<'_>) -> Vec<u8> {
    item.leave(Level::Record);
    let mut metric = Vec::new();
    item[Level::Record].encode(&mut metric);
    metric
}

/// Gives the metric new data, in place of any that it had.
fn set_data(item: &mut Item<'_>, metric_type: usize, data: Vec<u8>) {
    for number in &DATA_FIELD[1..] {
        item[Level::Record].replace((*number).into(), Vec::new());
    }
    item[Level::Record].set_text(DATA_FIELD[metric_type].into(), &data);
    item[Level::Data] = Message::new(data, 0);
    item.metric_type = metric_type;
}

fn convert(item: &mut Item<'_>, from: usize, to: usize, fields: &[u8]) {
    if item.metric_type == from {
        let mut data = fields.to_vec();
        wire::repeated(
            item[Level::Data].source(metric_data::DATA_POINTS),
            metric_data::DATA_POINTS,
        )
        .for_each(|point| data.put_bytes_field(metric_data::DATA_POINTS, point));
        set_data(item, to, data);
    }
}

fn copy<'a>(list: &'a [Argument], item: &mut Item<'a>) -> Result<()> {
    let mut copy = Message::new(encoded(item), 0);
    let args = Arguments::new(list, item);
    let numbers = [metric::NAME, metric::DESCRIPTION, metric::UNIT];
    for (at, number) in numbers.into_iter().enumerate().filter(|(at, _)| args.has(*at)) {
        copy.set_text(number, &args.str(at)?);
    }
    let mut metric = Vec::new();
    copy.encode(&mut metric);
    item.new_metrics.push(metric);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Total {
    Sum,
    Count,
}

fn extract<'a>(list: &'a [Argument], item: &mut Item<'a>, total: Total) -> Result<()> {
    let args = Arguments::new(list, item);
    let (metric, data) = (&item[Level::Record], &item[Level::Data]);
    let temporality = if item.metric_type == SUMMARY {
        CUMULATIVE
    } else {
        data.number(metric_data::AGGREGATION_TEMPORALITY)
    };
    if item.metric_type < HISTOGRAM || temporality == 0 {
        return Err("expected a summary, or a histogram with a temporality".into());
    }
    let (mut points, attribute_field) = (Vec::new(), item.field(POINT_ATTRIBUTES_FIELD));
    for point in wire::repeated(data.source(metric_data::DATA_POINTS), metric_data::DATA_POINTS) {
        let has_sum = item.metric_type == SUMMARY
            || wire::fields(point).any(|field| field.number == point::SUM);
        let (from, to) = match total {
            Total::Count => (point::COUNT, number_point::AS_INT),
            Total::Sum if has_sum => (point::SUM, number_point::AS_DOUBLE),
            Total::Sum => continue,
        };
        points.put_message(sum::DATA_POINTS, |out| {
            for (from, to) in [
                (point::START_TIME_UNIX_NANO, number_point::START_TIME_UNIX_NANO),
                (point::TIME_UNIX_NANO, number_point::TIME_UNIX_NANO),
                (from, to),
            ] {
                out.put_fixed64_field(to, wire::number_field(point, from));
            }
            wire::repeated(point, attribute_field)
                .for_each(|pair| out.put_bytes_field(number_point::ATTRIBUTES, pair));
        });
    }
    if points.is_empty() {
        return Ok(());
    }
    let (suffix, unit) = match total {
        Total::Sum => (args.str_or(1, "_sum")?, metric.text(metric::UNIT)),
        Total::Count => (args.str_or(1, "_count")?, b"1".into()),
    };
    let mut new = Vec::new();
    new.put_bytes_field(metric::NAME, &[metric.text(metric::NAME), suffix].concat());
    new.put_bytes_field(metric::DESCRIPTION, &metric.text(metric::DESCRIPTION));
    new.put_bytes_field(metric::UNIT, &unit);
    new.put_bytes_field(
        metric::SUM,
        &[points, sum_fields(temporality, args.bool_or(0, false)?)].concat(),
    );
    item.new_metrics.push(new);
    Ok(())
}

/// Edits the metric's data as structs, which loses unknown fields within it.
fn edit_decoded(item: &mut Item<'_>, edit: impl FnOnce(&mut Data) -> Result<()>) -> Result<()> {
    let metric = Metric::decode(&encoded(item)[..]).or(Err("the metric has invalid UTF-8"))?;
    let mut data = metric.data.ok_or("the metric has no data")?;
    edit(&mut data)?;
    let mut field = Vec::new();
    data.encode(&mut field);
    let body = wire::bytes_field(&field, item.field(DATA_FIELD)).to_vec();
    set_data(item, item.metric_type, body);
    Ok(())
}

fn scale<'a>(list: &'a [Argument], item: &mut Item<'a>) -> Result<()> {
    let args = Arguments::new(list, item);
    let factor = args.any(0)?.like_double()?.ok_or("expected a number, found nil")?;
    let unit = args.has(1).then(|| args.str(1)).transpose()?;
    let scale_int = |number: &mut i64| *number = (*number as f64 * factor) as i64;
    let scale_number = |point: &mut NumberDataPoint| match &mut point.value {
        Some(number_data_point::Value::AsInt(number)) => scale_int(number),
        Some(number_data_point::Value::AsDouble(number)) => *number *= factor,
        None => {}
    };
    edit_decoded(item, |data| {
        match data {
            Data::Gauge(gauge) => gauge.data_points.iter_mut().for_each(scale_number),
            Data::Sum(sum) => sum.data_points.iter_mut().for_each(scale_number),
            Data::Histogram(histogram) => histogram.data_points.iter_mut().for_each(|point| {
                let totals = [&mut point.sum, &mut point.min, &mut point.max].into_iter().flatten();
                totals.chain(&mut point.explicit_bounds).for_each(|number| *number *= factor);
                for value in point.exemplars.iter_mut().flat_map(|exemplar| &mut exemplar.value) {
                    match value {
                        exemplar::Value::AsInt(number) => scale_int(number),
                        exemplar::Value::AsDouble(number) => *number *= factor,
                    }
                }
            }),
            Data::Summary(summary) => summary.data_points.iter_mut().for_each(|point| {
                point.sum *= factor;
                point.quantile_values.iter_mut().for_each(|quantile| quantile.value *= factor);
            }),
            Data::ExponentialHistogram(_) => {
                return Err("cannot scale an exponential histogram".into());
            }
        }
        Ok(())
    })?;
    unit.iter().for_each(|unit| item[Level::Record].set_text(metric::UNIT, unit));
    Ok(())
}
