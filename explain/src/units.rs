//! Numbers as people read them.

/// Three significant digits, in the largest unit that keeps the number at 1 or more.
pub fn duration(ns: u64) -> String {
    match ns {
        0..1_000 => format!("{ns} ns"),
        1_000..999_500 => scaled(ns as f64 / 1e3, "µs"),
        999_500..999_500_000 => scaled(ns as f64 / 1e6, "ms"),
        999_500_000..120_000_000_000 => scaled(ns as f64 / 1e9, "s"),
        120_000_000_000..7_200_000_000_000 => scaled(ns as f64 / 60e9, "min"),
        _ => scaled(ns as f64 / 3600e9, "h"),
    }
}

/// Three significant digits in a binary unit, such as `1.5 MiB`.
pub fn bytes(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog2() as usize / 10).min(units.len() - 1);
    scaled(bytes as f64 / (1u64 << (10 * power)) as f64, units[power])
}

/// With thousands separators.
pub fn count(count: u64) -> String {
    let mut text = count.to_string();
    for position in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(position, ',');
    }
    text
}

/// Such as `1 trace` or `1,200 traces`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// To a whole percent, but `<1%` and `>99%` where rounding would say none or all.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if part > 0 && share < 0.5 => "<1%".into(),
        share if part < whole && share >= 99.5 => ">99%".into(),
        share => format!("{share:.0}%"),
    }
}

/// UTC, to the second.
pub fn time(unix_ns: u64) -> String {
    let time = jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

fn scaled(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    let digits = format!("{value:.decimals$}");
    let digits =
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_across_unit_boundaries() {
        let durations = [0, 999, 1_000, 12_340, 999_600, 150_000_000, 100_000_000, 1_500_000_000];
        let expected = ["0 ns", "999 ns", "1 µs", "12.3 µs", "1 ms", "150 ms", "100 ms", "1.5 s"];
        assert_eq!(durations.map(duration), expected);
        assert_eq!([0, 512, 4096, 3 << 19].map(bytes), ["0 B", "512 B", "4 KiB", "1.5 MiB"]);
        assert_eq!([0, 999, 1000, 1234567].map(count), ["0", "999", "1,000", "1,234,567"]);
    }
}
