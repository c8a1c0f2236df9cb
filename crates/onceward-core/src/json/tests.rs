use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;

const LARGE_INTEGER: u128 = 25_000_000_000_000_000_001;

fn assert_comparison(first: &str, second: &str, is_equal: bool) {
    let [first, second] = [first, second].map(Json::from_text);
    assert_eq!(first == second, is_equal, "{first} and {second}");
    assert_eq!(first.digest(Uuid::nil()) == second.digest(Uuid::nil()), is_equal, "{first} and {second}");
}

#[test]
fn values_are_equal_only_if_they_differ_in_spelling() {
    for (first, second) in [
        ("1.10", "1.1"),
        ("100", "1e2"),
        ("0.05", "5E-2"),
        ("-0.0", "0"),
        ("1e400", "10e399"),
        (r#"{"a": 1, "b": [{"d": 2, "c": 3}]}"#, r#"{"b":[{"c":3,"d":2}],"a":1}"#),
        (r#""\u00e9\/\ud83d""#, r#""é/\uD83D""#),
    ] {
        assert_comparison(first, second, true);
    }
    for (first, second) in [
        ("25000000000000000001", "25000000000000000002"),
        ("0.100000000000000000001", "0.1"),
        ("1e-400", "0"),
        ("-1", "1"),
        ("1", r#""1""#),
        ("[1,2]", "[12]"),
        ("[]", "{}"),
        (r#"["a","b"]"#, r#"["a\",\"b"]"#),
        (r#""\ud83d""#, r#""\ud83e""#),
        (r#"{"a":1,"a":2}"#, r#"{"a":2,"a":1}"#),
    ] {
        assert_comparison(first, second, false);
    }
}

fn generate_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    let generate_text =
        |random: &mut fastrand::Rng| ["", "a", "b", "\"", "\\", "é:", "],"][random.usize(..7)];
    match random.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i8(-2..2) * 10).into(),
        3 => generate_text(random).into(),
        4 => (0..random.u8(..3)).map(|_| generate_value(random, depth - 1)).collect(),
        _ => {
            (0..random.u8(..3)).map(|_| (generate_text(random), generate_value(random, depth - 1))).collect()
        }
    }
}

#[test]
fn equality_agrees_with_serde_json_on_random_values() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let [first, second] = [(); 2].map(|()| generate_value(&mut random, 2));
        assert_comparison(&first.to_string(), &format!("{first:#}"), true);
        assert_comparison(&first.to_string(), &format!("{second:#}"), first == second);
    }
}

#[test]
fn compacting_keeps_strings_and_digits() {
    assert_eq!(
        Json::from_text(r#" { "a b" : [ 1.10 , " " ] } "#).to_compact().as_str(),
        r#"{"a b":[1.10," "]}"#
    );
}

#[test]
fn invalid_or_deeply_nested_text_does_not_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..5000 {
        let text: String =
            (0..12).filter_map(|_| random.choice(Vec::from_iter("{}[]\"\\:,-1e.é u".chars()))).collect();
        assert_comparison(&text, &format!(" {text}"), true);
    }
    let nested = |leaf| format!("{}{leaf}{}", r#"{"b":0,"a":"#.repeat(20_000), "}".repeat(20_000));
    assert_comparison(&nested("1"), &nested("1.0"), true);
    assert_comparison(&nested("1"), &nested("2"), false);
}

#[test]
fn encoding_nan_or_infinity_names_the_field() {
    #[derive(Serialize)]
    struct Line {
        note: Option<u8>,
        price: f32,
    }
    let encode = |price| Json::encode(&BTreeMap::from([("lines", [Line { note: None, price }])]));
    assert_eq!(encode(1.5).unwrap().as_str(), r#"{"lines":[{"note":null,"price":1.5}]}"#);
    assert!(encode(f32::NAN).unwrap_err().to_string().contains("`lines[0].price` is NaN"));
    assert!(Json::encode(&f64::NEG_INFINITY).unwrap_err().to_string().contains("the value is -inf"));
}

#[test]
fn exact_decoding_refuses_only_a_number_that_would_be_rounded() {
    #[derive(Debug, Deserialize)]
    enum Message {
        Order { id: u128, raw: Json, ratio: f64, extra: Option<Value> },
    }
    let decode = |extra: &str| {
        let fields =
            format!(r#""id":{LARGE_INTEGER},"raw":{LARGE_INTEGER},"ratio":0.12345678901234567890123"#);
        Json::from_text(&format!(r#"{{"Order":{{{fields},"extra":[{extra}]}}}}"#)).decode_exact::<Message>()
    };
    let Message::Order { id, raw, ratio, extra } =
        decode("0.10000000000000001,18446744073709551615").unwrap();
    assert_eq!((id, raw.to_string(), ratio < 0.2), (LARGE_INTEGER, LARGE_INTEGER.to_string(), true));
    assert_eq!(extra, Some(json!([0.1, u64::MAX])));
    for number in [
        "18446744073709551616",
        "-9223372036854775809",
        "1234567890.123456789",
        "90071992547409.93",
        "1e-400",
    ] {
        assert!(decode(number).unwrap_err().to_string().contains(&format!("{number} would be rounded")));
    }
}

#[test]
fn field_lookup_is_exact_and_refuses_a_duplicate_name() {
    let args = Json::from_text(r#"{"a":{"id":25000000000000000001},"s":"\ud83d","twice":1,"twice":2}"#);
    assert_eq!(args.get_field("a.id").unwrap().as_str(), "25000000000000000001");
    assert_eq!(args.get_field("").unwrap(), args);
    assert!(["twice", "id", "a.id.x"].iter().all(|path| args.get_field(path).is_none()));
}

#[test]
fn scaling_rounds_up_and_refuses_negative_or_huge_numbers() {
    let scale = |text| Decimal::parse(text)?.scale_up(6);
    let actual =
        ["0", "-0", "200", "200.0000001", "1e-400", "1.5e3", "-1", "1e14", "1e400", "\"1\""].map(scale);
    let expected = [0, 0, 200_000_000, 200_000_001, 1, 1_500_000_000].map(Some);
    assert_eq!((&actual[..6], &actual[6..]), (&expected[..], &[None; 4][..]));
}
