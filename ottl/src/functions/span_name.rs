//! `set_semconv_span_name`, which names a span as the semantic conventions ask.

use deepspan_core::data::fields::span;

use super::{Argument, Arguments, Function, editor};
use crate::view::{Item, Level, Map};
use crate::{Context, Result, Value};

pub const FUNCTIONS: &[Function] = &[editor(
    "set_semconv_span_name",
    "semconv_version:1.37.0|1.38.0|1.39.0|1.40.0|1.41.0|1.41.1|1.42.0|1.43.0 original_span_name_attribute?:str",
    rename,
)
.only_in(Context::Span)];

const SERVER: u64 = 2;
const CLIENT: u64 = 3;
const PRODUCER: u64 = 4;
const CONSUMER: u64 = 5;

fn rename<'a>(list: &'a [Argument], item: &mut Item<'a>) -> Result<()> {
    let old_name_key = Arguments::new(list, item).str_or(1, "")?;
    let span = &mut item[Level::Record];
    let facts = Facts(span.attributes());
    let name = match span.number(span::KIND) {
        SERVER => facts.http("http.route").or_else(|| facts.rpc()).or_else(|| facts.messaging()),
        CLIENT => facts
            .http("url.template")
            .or_else(|| facts.rpc())
            .or_else(|| facts.database())
            .or_else(|| facts.messaging()),
        PRODUCER | CONSUMER => facts.messaging(),
        _ => None,
    };
    let old = span.text(span::NAME);
    if let Some(name) = name.filter(|name| !name.is_empty() && name.as_bytes() != &*old) {
        span.set_text(span::NAME, name.as_bytes());
        if !old_name_key.is_empty() {
            span.attributes_mut().insert(old_name_key, Value::Str(old));
        }
    }
    Ok(())
}

/// Those of the two that are there.
fn joined(first: Option<String>, between: &str, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first}{between}{second}"))
}

struct Facts<'a>(Map<'a>);

impl Facts<'_> {
    /// The first of `keys`, which have spaces between them.
    fn get(&self, keys: &str) -> Option<String> {
        let value = keys.split(' ').find_map(|key| self.0.get(key.as_bytes()))?;
        Some(String::from_utf8_lossy(&value.to_text()).into_owned())
    }

    fn server(&self) -> Option<String> {
        joined(Some(self.get("server.address")?), ":", self.get("server.port"))
    }

    fn http(&self, subject: &str) -> Option<String> {
        joined(Some(self.get("http.request.method http.method")?), " ", self.get(subject))
    }

    fn rpc(&self) -> Option<String> {
        let (system, service) =
            (self.get("rpc.system.name rpc.system")?, self.get("rpc.service rpc.grpc.service"));
        let method =
            self.get("rpc.method rpc.grpc.method").or(service.as_ref().map(|_| "*".into()));
        joined(service, "/", method).or(Some(system))
    }

    fn database(&self) -> Option<String> {
        let system = self.get("db.system.name db.system")?;
        let target = joined(
            self.get("db.namespace db.name"),
            ".",
            self.get("db.collection.name db.stored_procedure.name"),
        );
        let spelled = || {
            joined(
                self.get("db.operation.name db.operation"),
                " ",
                target.or_else(|| self.server()),
            )
        };
        self.get("db.query.summary").or_else(spelled).or(Some(system))
    }

    fn messaging(&self) -> Option<String> {
        let system = self.get("messaging.system")?;
        let is = |kind: &&str| {
            self.0.get(format!("messaging.destination.{kind}").as_bytes())
                == Some(Value::Bool(true))
        };
        let unnamed =
            ["temporary", "anonymous"].into_iter().find(is).map(|kind| format!("({kind})"));
        let named = || {
            self.get(
                "messaging.destination.template messaging.destination.name messaging.destination",
            )
        };
        joined(
            self.get("messaging.operation.name messaging.operation"),
            " ",
            unnamed.or_else(named).or_else(|| self.server()),
        )
        .or(Some(system))
    }
}
