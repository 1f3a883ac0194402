//! Writes the structs that `plain!` declares in Rust as C, so that each layout is stated once.
//!
//! A field keeps its name. Where C reads an array of bytes as wider numbers or as text, a comment
//! on the field's line gives that type, as in `comm: [u8; 16], // u64 in C`.

/// The other structs have their Rust name in snake case.
const C_NAMES: [(&str, &str); 3] =
    [("RawContext", "span_context"), ("RawLocation", "context_location"), ("DiskState", "disk")];

pub fn c_name(rust_name: &str) -> String {
    let word =
        |it: char| if it.is_uppercase() { format!("_{}", it.to_lowercase()) } else { it.into() };
    let snake: String = rust_name.chars().map(word).collect();
    C_NAMES.iter().find(|it| it.0 == rust_name).map_or(&snake[1..], |it| it.1).to_owned()
}

/// The C for each `plain!` in `source`. A struct must come after those that it holds.
pub fn translate(source: &str) -> String {
    let blocks = source.split("\nplain! {\n").skip(1).filter_map(|rest| rest.split("\n}").next());
    let lines = blocks.flat_map(str::lines).map(str::trim);
    let mut out = String::new();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with("//")) {
        let (code, comment) = line.split_once(" // ").unwrap_or((line, ""));
        let Some((declared, kind)) = code.split_once(": ") else {
            out += "};\n\n";
            continue;
        };
        let name = declared.rsplit(' ').next().unwrap_or(declared);
        out += &match kind.strip_suffix(',') {
            Some(kind) => format!("\t{};\n", member(name, kind, comment.strip_suffix(" in C"))),
            None => format!("struct {} {{\n", c_name(name)),
        };
    }
    out
}

fn member(name: &str, kind: &str, in_c: Option<&str>) -> String {
    let array = kind.strip_prefix('[').and_then(|it| it.strip_suffix(']')?.rsplit_once("; "));
    match (array, in_c) {
        (Some(("u8", "8")), Some("u64")) => format!("u64 {name}"),
        (Some(("u8", bytes)), Some(wider)) => format!("{wider} {name}[{bytes} / sizeof({wider})]"),
        (Some((element, count)), _) => member(&format!("{name}[{count}]"), element, in_c),
        (None, Some(other)) => format!("{other} {name}"),
        (None, None) if kind.starts_with('u') => format!("{kind} {name}"),
        (None, None) if kind.starts_with('i') => format!("s{} {name}", &kind[1..]),
        (None, None) => format!("struct {} {name}", c_name(kind)),
    }
}
