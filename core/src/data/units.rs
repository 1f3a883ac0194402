//! The units of metrics, as OTLP's UCUM symbols and as Prometheus's words.

/// Pairs of a UCUM symbol and its Prometheus word.
pub type Table = &'static [(&'static str, &'static str)];

/// Units that stand alone, or before a `/`.
#[rustfmt::skip]
pub const MAIN: Table = &[
    ("d", "days"), ("h", "hours"), ("min", "minutes"), ("s", "seconds"), ("ms", "milliseconds"),
    ("us", "microseconds"), ("ns", "nanoseconds"),
    ("By", "bytes"), ("KiBy", "kibibytes"), ("MiBy", "mebibytes"), ("GiBy", "gibibytes"),
    ("TiBy", "tibibytes"), ("KBy", "kilobytes"), ("MBy", "megabytes"), ("GBy", "gigabytes"),
    ("TBy", "terabytes"),
    ("m", "meters"), ("V", "volts"), ("A", "amperes"), ("J", "joules"), ("W", "watts"), ("g", "grams"),
    ("Cel", "celsius"), ("Hz", "hertz"), ("1", "ratio"), ("%", "percent"),
];

/// Units that are divided by.
#[rustfmt::skip]
pub const PER: Table = &[
    ("s", "second"), ("m", "minute"), ("h", "hour"), ("d", "day"), ("w", "week"), ("mo", "month"),
    ("y", "year"),
];

/// The word for `symbol`, or else the symbol.
pub fn word(table: Table, symbol: &str) -> &str {
    table.iter().find(|(own, _)| *own == symbol).map_or(symbol, |(_, word)| word)
}

/// The symbol for `word`, or else the word.
pub fn symbol(table: Table, word: &str) -> &str {
    table.iter().find(|(_, own)| *own == word).map_or(word, |(symbol, _)| symbol)
}
