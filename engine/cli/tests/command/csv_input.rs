//! The shape of a CSV file: encoding, delimiter, header and rows.

use std::io::Write;

use bzip2::write::BzEncoder;
use flate2::write::GzEncoder;

use crate::sandbox::{Sandbox, read_all};

const CLEAN: &str = "\
id,full_name,paid,due
1,Renée Ström,1250.5,2025-03-14
2,\"Okafor, Ada\",-7.25,2025-04-02
3,,,2025-12-30
";

const ROWS: &str = r#"{"id":1,"full_name":"Renée Ström","paid":1250.5,"due":"2025-03-14"}
{"id":2,"full_name":"Okafor, Ada","paid":-7.25,"due":"2025-04-02"}
{"id":3,"full_name":null,"paid":null,"due":"2025-12-30"}
"#;

fn delimited(delimiter: &str) -> String {
    CLEAN
        .replace(',', delimiter)
        .replace(&format!("Okafor{delimiter}"), "Okafor,")
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn each_way_of_saving_gives_the_rows_of_the_clean_file() {
    let marked = format!("\u{feff}{CLEAN}");
    let (head, tail) = CLEAN.as_bytes().split_at(30);
    let saved: Vec<(&str, Vec<u8>)> = vec![
        ("clean", CLEAN.into()),
        ("semicolons", delimited(";").into()),
        ("tabs", delimited("\t").into()),
        ("bars", delimited("|").into()),
        ("spaces after commas", delimited(", ").into()),
        ("decimal commas", delimited(";").replace('.', ",").into()),
        ("a sep line", format!("sep=;\n{}", delimited(";")).into()),
        ("a byte-order mark", marked.clone().into()),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("UTF-16 with no mark", utf16(CLEAN, u16::to_le_bytes)),
        ("CRLF", CLEAN.replace('\n', "\r\n").into()),
        ("CR", CLEAN.replace('\n', "\r").into()),
        ("no last line end", CLEAN.trim_end().into()),
        (
            "blank lines",
            format!("\n{}", CLEAN.replace('\n', "\n \n\n")).into(),
        ),
        (
            "a delimiter at each line's end",
            CLEAN.replace('\n', ",\n").into(),
        ),
        (
            "a loose header",
            CLEAN.replace("id,full_name", " ID ,Full  Name").into(),
        ),
        ("a Markdown fence", format!("```csv\n{CLEAN}```\n").into()),
        ("gzip", gzip(CLEAN.as_bytes())),
        ("gzip in two members", [gzip(head), gzip(tail)].concat()),
        ("bzip2", bzip2(CLEAN.as_bytes())),
        ("Zstandard", zstd::encode_all(CLEAN.as_bytes(), 1).unwrap()),
    ];
    for (how, bytes) in saved {
        println!("{how}");
        assert_eq!(read_all("t.csv", bytes, "").ok(), ROWS);
    }
}

#[test]
fn a_file_that_quotes_everything_has_nulls_too() {
    let rows = read_all("t.csv", "\"a\",\"b\"\n\"1\",\"\"\n\"\",\"x\"\n", "").ok();
    assert_eq!(rows, "{\"a\":1,\"b\":null}\n{\"a\":null,\"b\":\"x\"}\n");
}

#[test]
fn lines_above_the_header_are_skipped_with_a_note() {
    for (above, line) in [
        ("Payments, spring\n\n", "line 3"),
        ("Payments,,,\n,,,\n", "line 3"),
        ("# made by: accounts\n# rows: 3\n", "line 3"),
        (
            "Account,77\nFrom,2025-01-01\nTo,2025-12-31\nCurrency,EUR\nBranch,North\n",
            "line 6",
        ),
        ("Who,,What,\n", "line 2"),
    ] {
        let ran = read_all("t.csv", format!("{above}{CLEAN}"), "");
        assert_eq!(ran.noting(&[line, "--skip-lines"]), ROWS);
    }
    assert_eq!(
        read_all("t.csv", format!("a,b,c,d\n{CLEAN}"), "--skip-lines 1").ok(),
        ROWS
    );
}

#[test]
fn a_header_with_gaps_repeats_or_years_is_still_the_header() {
    let rows = read_all("t.csv", ",a,A,,2024\nx,1,2,3,4\n", "").ok();
    assert_eq!(
        rows,
        "{\"column_1\":\"x\",\"a\":1,\"a_2\":2,\"column_4\":3,\"2024\":4}\n"
    );
}

#[test]
fn a_first_row_that_looks_like_data_is_pointed_out() {
    read_all("t.csv", "1,x\n2,y\n", "").noting(&["--no-header"]);
    let rows = read_all("t.csv", "1,x\n", "--no-header").ok();
    assert_eq!(rows, "{\"column_1\":1,\"column_2\":\"x\"}\n");
}

#[test]
fn one_column_is_not_split_at_the_commas_in_its_values() {
    assert_eq!(
        read_all("t.csv", "v\n1,5\n2,25\n", "").ok(),
        "{\"v\":1.5}\n{\"v\":2.25}\n"
    );
    let rows = read_all("t.csv", "v\nup\nup, down\nleft\n", "").ok();
    assert_eq!(
        rows,
        "{\"v\":\"up\"}\n{\"v\":\"up, down\"}\n{\"v\":\"left\"}\n"
    );
}

#[test]
fn quotes_keep_line_breaks_quotes_and_spaces() {
    let rows = read_all("t.csv", "a,b\n\" x\n\"\"y\"\" \",5\" nail\n\"\",\n", "").ok();
    assert_eq!(
        rows,
        "{\"a\":\" x\\n\\\"y\\\" \",\"b\":\"5\\\" nail\"}\n{\"a\":\"\",\"b\":null}\n"
    );
}

#[test]
fn rows_without_values_are_counted_and_can_be_kept() {
    let file = "a,b\n1,2\n,\n";
    assert_eq!(
        read_all("t.csv", file, "")
            .noting(&["skipped", "--keep-blank-rows"])
            .lines()
            .count(),
        1
    );
    assert!(
        read_all("t.csv", file, "--keep-blank-rows")
            .ok()
            .ends_with("{\"a\":null,\"b\":null}\n")
    );
}

#[test]
fn a_row_of_totals_is_pointed_out() {
    read_all("t.csv", "item,n\nnuts,2\nTotal,2\n", "").noting(&["line 3", "totals"]);
}

#[test]
fn a_legacy_encoding_is_found_however_late_it_shows() {
    let text = format!("name\n{}Renée €\n", "plain\n".repeat(30_000));
    let sandbox = Sandbox::with("t.csv", encoding_rs::WINDOWS_1252.encode(&text).0);
    let ran = sandbox.sql(
        "-t t.csv --format csv",
        "select * from t where name <> 'plain'",
    );
    assert_eq!(
        ran.noting(&["Windows-1252", "--encoding"]),
        "name\nRenée €\n"
    );

    let cyrillic = encoding_rs::WINDOWS_1251.encode("a\nДа\n").0;
    assert_eq!(
        read_all("t.csv", cyrillic, "--encoding cp1251").ok(),
        "{\"a\":\"Да\"}\n"
    );
}

#[test]
fn characters_and_line_ends_survive_every_place_that_a_read_can_stop() {
    // A row's length shares no factor with a read's, so reads stop at each of its bytes in turn.
    let text = format!("s\r\n{}", "é€\r\n".repeat(70_000));
    let sandbox = Sandbox::with("t.csv", text);
    let rows = sandbox
        .sql(
            "-t t.csv --format csv",
            "select s, count(*) n from t group by s",
        )
        .ok();
    assert_eq!(rows, "s,n\né€,70000\n");
}

#[test]
fn a_damaged_file_is_refused_with_its_name_and_line() {
    let whole = gzip(CLEAN.repeat(50).as_bytes());
    let damaged: [(&[u8], &[&str]); 9] = [
        (b"a,b,c\n1,2,3\n4,5", &["line 3", "2 fields", "cut short"]),
        (b"a,b\n1,2\n3,4\n5,6,7\n", &["line 4", "3 fields"]),
        (b"a,b\n1,2\n3,\"open\n4,5\n", &["line 3", "never closed"]),
        (b"a\tb\n1\t\"x\" y\n", &["line 2", "--no-quotes"]),
        (b"a\n\xc3\xa9\n\xc3\xa9\n\xc3", &["line 4", "UTF-8"]),
        (&whole[..whole.len() / 2], &["cut short"]),
        (b"a,b\n1,2\n# end,of,file\n", &["line 3", "3 fields"]),
        (b"", &["empty"]),
        (b"PK\x03\x04rest", &["workbook"]),
    ];
    for (bytes, words) in damaged {
        read_all("bad.csv", bytes, "").fails(1, &[&["bad.csv"], words].concat());
    }
    let rows = read_all("t.tsv", "a\tb\n1\t\"x\" y\n", "--no-quotes").ok();
    assert_eq!(rows, "{\"a\":1,\"b\":\"\\\"x\\\" y\"}\n");
}

#[test]
fn the_limits_on_rows_and_columns_are_stated() {
    read_all("t.csv", "x,".repeat(20_000), "").fails(1, &["t.csv", "limit of 16384"]);
    let endless = format!("a,b\n1,\"{}", "y".repeat(33 << 20));
    read_all("t.csv", endless, "--delimiter ,").fails(1, &["line 2", "limit of 32 MiB"]);
}

#[test]
fn an_extension_names_the_delimiter() {
    let rows = read_all("t.tsv", "a, b, c\td\n1, 2, 3\tx\n", "").ok();
    assert_eq!(rows, "{\"a,_b,_c\":\"1, 2, 3\",\"d\":\"x\"}\n");
    let rows = read_all("t.tsv", "a,b\nx,y\n", "").noting(&["--delimiter"]);
    assert_eq!(rows, "{\"a,b\":\"x,y\"}\n");
    let rows = read_all("t.csv", "a,b|c|d\nx,1|2|3\n", "").noting(&["--delimiter"]);
    assert_eq!(rows, "{\"a\":\"x\",\"b|c|d\":\"1|2|3\"}\n");
}

#[test]
fn two_layouts_that_both_fit_are_refused() {
    read_all("t.csv", "price, net;n\n1,5;3\n", "").fails(1, &["t.csv", "--delimiter"]);
    let prose = "remark\nfine\nwell, yes\nno, thanks\n";
    read_all("t.csv", prose, "").fails(1, &["line 3", "--skip-lines 2", "--skip-lines 0"]);
    let rows = |flags| read_all("t.csv", prose, flags).ok().lines().count();
    assert_eq!((rows("--skip-lines 0"), rows("--skip-lines 2")), (3, 1));
}

#[test]
fn no_row_is_taken_for_a_title_without_evidence() {
    for (file, rows) in [
        ("remark\nfine\ngood;thanks\n", 2),
        ("remark\nfine\na|b\nc|d\n", 3),
        ("who,\nann,x\nbo,y\n", 2),
        ("who,,\nann,x,y\nbo,y,z\n", 2),
        ("who,,,\nann,,x,y\nbo,,y,z\n", 2),
        ("who,\nann,n/a\nbo,7\n", 2),
        ("# who,where\nann,x\nbo,y\n", 2),
    ] {
        let read = read_all("t.csv", file, "").noting(&[]);
        assert_eq!(read.lines().count(), rows, "{file}");
    }
}

#[test]
fn backslash_escapes_are_read_with_a_flag_that_the_error_names() {
    let file = r#"a,b
"say \"hi\", ok",x\,y
"C:\\",\N
"#;
    read_all("t.csv", file, "").fails(1, &["line 2", "--escape"]);
    assert_eq!(
        read_all("t.csv", file, "--escape \\").ok(),
        r#"{"a":"say \"hi\", ok","b":"x,y"}
{"a":"C:\\","b":null}
"#
    );
}

#[test]
fn what_is_not_text_is_refused_by_name() {
    for (name, bytes, cause) in [
        ("t.csv.xz", b"\xfd7zXZ\0\0\x04".to_vec(), "with xz"),
        ("t.csv", b"\x04\x22\x4d\x18\x64\x40".to_vec(), "with lz4"),
        ("t.csv.br", b"\x0b\x01\x80a\n1\x03".to_vec(), "with br"),
        ("t.gz", gzip(b"PAR1\x15\x00"), "Parquet"),
        ("t.csv.gz", gzip(&gzip(CLEAN.as_bytes())), "twice"),
    ] {
        read_all(name, bytes, "").fails(1, &[name, cause]);
    }
}

#[test]
fn quoted_line_breaks_survive_being_cut_into_chunks() {
    let mut random = fastrand::Rng::with_seed(13);
    let (mut file, mut expected) = ("n,a,b\r\n".to_owned(), String::new());
    for n in 0..20_000 {
        let parts = ["\n", "\r\n", "\"", ",", "é", "\",\"", "text"];
        let value: String = (0..12).map(|_| random.choice(parts).unwrap()).collect();
        file += &format!("{n},{n}\" nail, \"{}\"\r\n", value.replace('"', "\"\""));
        let value = serde_json::to_string(&value).unwrap();
        expected += &format!("{{\"n\":{n},\"a\":\"{n}\\\" nail\",\"b\":{value}}}\n");
    }
    assert!(read_all("t.csv", &file, "--threads 4").ok() == expected);
    let line = format!("line {}", file.lines().count() + 1);
    read_all("t.csv", file + "1,2\r\n", "--threads 4").fails(1, &[&line]);
}
