//! Rows are found alike however the text arrives, and as an independent reader finds them.

use std::io::{BufReader, Cursor};

use proptest::prelude::*;

use crate::csv::{Dialect, Symbol};
use crate::{Boundary, Format, Framer};

fn dialect() -> Dialect {
    Dialect::new(Format::Csv, Some(Symbol(b',')), Some(Symbol::QUOTE))
}

fn framer(format: Format, text: &[u8], read_size: usize, limit: usize) -> Framer {
    let input = BufReader::with_capacity(read_size, Cursor::new(text.to_vec()));
    Framer::new(Box::new(input), Boundary::new(format, dialect()), limit)
}

/// Each row's line, and its text or else its size; then any error.
type Framed = (Vec<(u64, Result<Vec<u8>, u64>)>, Option<String>);

fn frame(mut framer: Framer, most: usize) -> Framed {
    let mut rows = Vec::new();
    loop {
        match framer.next_piece(most) {
            Ok(Some(piece)) => rows.extend(piece.frames.iter().map(|frame| {
                let text = || Ok(piece.text[frame.range.clone()].to_vec());
                (frame.line, frame.oversize.map_or_else(text, Err))
            })),
            end => return (rows, end.err().map(|error| error.to_string())),
        }
    }
}

fn texts(format: Format, text: &[u8], read_size: usize) -> Vec<String> {
    let (rows, error) = frame(framer(format, text, read_size, usize::MAX), 3);
    assert_eq!(error, None);
    rows.into_iter().map(|(_, row)| String::from_utf8(row.unwrap()).unwrap()).collect()
}

#[test]
fn every_kind_of_line_break_counts_once() {
    let (rows, _) = frame(framer(Format::Csv, b"a\r\n\r\n\"b\r\n\n\"\rc\n\nd", 1, 99), 9);
    assert_eq!(rows.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [1, 3, 6, 8]);
}

#[test]
fn row_over_the_limit_is_not_held() {
    let text = [&[b'x'; 100_000][..], b"\nnext"].concat();
    let mut framer = framer(Format::Jsonl, &text, 64, 100);
    let piece = framer.next_piece(1).unwrap().unwrap();
    assert_eq!(piece.frames[0].oversize, Some(100_000));
    assert!(piece.text.len() <= 64);
    assert_eq!(frame(framer, 1).0, [(2, Ok(b"next".to_vec()))]);
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(1000))]

    #[test]
    fn any_text_is_cut_alike_in_reads_of_any_size(
        text in r#"\[?[a1,"\\\[\]{} \r\n]{0,30}"#,
        format in prop::sample::select(&[Format::Jsonl, Format::Csv, Format::Json][..]),
        (read_size, most, limit) in (1..9usize, 1..4usize, 1..12usize),
    ) {
        let whole = frame(framer(format, text.as_bytes(), 99, limit), 99);
        prop_assert_eq!(frame(framer(format, text.as_bytes(), read_size, limit), most), whole);
    }

    #[test]
    fn escaped_cells_come_back_in_reads_of_any_size(
        table in prop::collection::vec(prop::collection::vec("[Né,\"\\\\\r\n]{0,5}", 3), 0..5),
        (enclosed, read_size) in (any::<bool>(), 1..20usize),
    ) {
        let dialect = Dialect { escapes: true, quote: enclosed.then_some(b'"'), ..dialect() };
        let write = |cell: &String| match cell.replace('\\', r"\\").replace('\r', r"\r") {
            cell if enclosed => format!("\"{}\"", cell.replace('"', "\\\"")),
            cell => cell.replace(',', r"\,").replace('\n', "\\\n"),
        };
        let line = |row: &Vec<String>| row.iter().map(write).collect::<Vec<_>>().join(",") + "\n";
        let text: String = table.iter().map(line).collect();
        let mut framer = framer(Format::Csv, text.as_bytes(), read_size, usize::MAX);
        framer.boundary = Boundary::new(Format::Csv, dialect);
        let cells = |(_, row): (u64, Result<Vec<u8>, u64>)| {
            let row = String::from_utf8(row.unwrap()).unwrap();
            dialect.cells(&row).map(|cell| cell.unwrap().into()).collect()
        };
        prop_assert_eq!(frame(framer, 3).0.into_iter().map(cells).collect::<Vec<Vec<String>>>(), table);
    }

    #[test]
    fn cells_are_those_that_the_csv_crate_wrote(
        table in prop::collection::vec(prop::collection::vec("[aé,;\" \r\n]{0,5}", 3), 0..5),
        (quote_all, read_size) in (any::<bool>(), 1..20usize),
    ) {
        let style = if quote_all { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
        let mut writer = csv::WriterBuilder::new().quote_style(style).from_writer(Vec::new());
        table.iter().for_each(|row| writer.write_record(row).unwrap());
        let cells = |row: &String| dialect().cells(row).map(|cell| cell.unwrap().into()).collect();
        let rows = texts(Format::Csv, &writer.into_inner().unwrap(), read_size);
        prop_assert_eq!(rows.iter().map(cells).collect::<Vec<Vec<String>>>(), table);
    }

    #[test]
    fn items_are_those_that_serde_wrote(
        strings in prop::collection::vec(r#"[a,"\\\[\]{}\n]{0,5}"#, 0..6),
        read_size in 1..20usize,
    ) {
        let shapes = |text: &String| serde_json::json!([text, {text: [text, {}]}, 1.5, null]);
        let items: Vec<_> = strings.iter().flat_map(|text| shapes(text).as_array().unwrap().clone()).collect();
        for text in [serde_json::to_vec(&items).unwrap(), serde_json::to_vec_pretty(&items).unwrap()] {
            let rows = texts(Format::Json, &text, read_size);
            let read: Vec<serde_json::Value> = rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect();
            prop_assert_eq!(&read, &items);
        }
    }
}
