//! From one type to another.

use super::operators::in_range;
use super::{UNIT, formatting, or_fail, parsed, time};
use crate::Value::*;
use crate::formats;
use crate::price::Price;

const TWO_TO_63: f64 = i64::MAX as f64;

functions! {
    "dyn" "(A): dyn", UNIT, |_| { [value] => value.clone(), }
    "type" "(A): type", UNIT, |_| { [value] => Type(value.type_name()), }
    "bool" "(T): bool for bool string", UNIT, |_| {
        [Bool(truth)] => *truth,
        [Text(text)] => parsed(truth(text), text, "a bool")?,
    }
    "int" "(T): int for int uint double string duration timestamp", UNIT, |_| {
        [Int(number) | Duration(number)] => *number,
        [Uint(number)] => in_range(i64::try_from(*number).ok())?,
        [Double(number)] => in_range((number.abs() < TWO_TO_63).then_some(*number as i64))?,
        [Text(text)] => parsed(text.parse::<i64>().ok(), text, "an int")?,
        [Timestamp(instant)] => instant.as_nanosecond().div_euclid(time::SECOND.into()) as i64,
    }
    "uint" "(T): uint for int uint double string", UNIT, |_| {
        [Uint(number)] => *number,
        [Int(number)] => in_range(u64::try_from(*number).ok())?,
        [Double(number)] => in_range((0.0..2.0 * TWO_TO_63).contains(number).then_some(*number as u64))?,
        [Text(text)] => parsed(text.parse::<u64>().ok(), text, "a uint")?,
    }
    "double" "(T): double for int uint double string", UNIT, |_| {
        [Double(number)] => *number,
        [Int(number)] => *number as f64,
        [Uint(number)] => *number as f64,
        [Text(text)] => parsed(text.parse::<f64>().ok(), text, "a double")?,
    }
    "bytes" "(T): bytes for bytes string", Price::Recode(4), |_| {
        [Bytes(bytes)] => Bytes(bytes.clone()),
        [Text(text)] => Bytes(text.as_bytes().into()),
    }
    "string" "(T): string for string bool int uint double bytes duration timestamp IP CIDR", Price::Recode(1), |_| {
        [Text(text)] => Text(text.clone()),
        [Bytes(bytes)] => or_fail(str::from_utf8(bytes).ok(), "the bytes are not valid UTF-8")?,
        [value] => or_fail(formatting::scalar(value), "no such overload: this value has no form as a string")?,
    }
    "duration" "(T): duration for duration string", UNIT, |_| {
        [Duration(nanos)] => Duration(*nanos),
        [Text(text)] => Duration(parsed(formats::duration(text), text, "a duration such as 1h30m")?),
    }
    "timestamp" "(T): timestamp for timestamp string int", UNIT, |_| {
        [Timestamp(instant)] => Timestamp(*instant),
        [Int(seconds)] => time::instant(i128::from(*seconds) * i128::from(time::SECOND))?,
        [Text(text)] => Timestamp(parsed(formats::date_time(text), text, "a time such as 2006-01-02T15:04:05Z")?),
    }
}

fn truth(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
