//! RANGE offsets in months, and in days of a time zone, by PostgreSQL's rules.
//!
//! Months are added first, then days, each to the local time, and then the rest to the instant.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{DateTime, Datelike, Months, NaiveDate, Offset, TimeZone};

use crate::Result;

pub(super) const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const SECONDS_PER_DAY: i128 = 86_400;
/// The Gregorian calendar repeats every 400 years.
const DAYS_PER_CYCLE: i128 = 146_097;
const MONTHS_PER_CYCLE: i128 = 4_800;
/// The number that chrono gives 1 January 1970.
const EPOCH_DAY: i32 = 719_163;

#[derive(Clone, Debug)]
pub(super) struct Calendar {
    /// Both are negative towards the past.
    months: i128,
    days: i128,
    /// The rest of the offset in ticks, to add to the key as it is stored.
    rest: i128,
    /// −1 if keys are stored negated.
    key_sign: i128,
    ticks_per_day: i128,
    zone: Option<Tz>,
    /// The last day that months were added to, and the result.
    last_day: Option<(i128, i128)>,
}

impl Calendar {
    /// `None` if the interval has one length for every key. `sign` is −1 for a preceding edge.
    pub fn new(
        key: &DataType,
        interval: IntervalMonthDayNano,
        sign: i32,
        descending: bool,
        tick_nanos: i128,
        rest: i128,
    ) -> Result<Option<Self>> {
        let zone = match key {
            DataType::Timestamp(_, Some(zone)) if zone.as_ref() != "UTC" => Some(zone.parse()?),
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => None,
            _ => return Ok(None),
        };
        let varies = interval.months != 0 || (interval.days != 0 && zone.is_some());
        let key_sign = if descending { -1 } else { 1 };
        Ok(varies.then(|| Self {
            months: i128::from(interval.months) * i128::from(sign) * key_sign,
            days: i128::from(interval.days) * i128::from(sign) * key_sign,
            rest,
            key_sign,
            ticks_per_day: NANOS_PER_DAY / tick_nanos,
            zone,
            last_day: None,
        }))
    }

    fn add_months(&mut self, local: i128) -> i128 {
        let ticks_per_day = self.ticks_per_day;
        let is_same_day = |day| (0..ticks_per_day).contains(&(local - day * ticks_per_day));
        let (day, moved) = match self.last_day {
            Some((day, moved)) if is_same_day(day) => (day, moved),
            _ => {
                let day = local.div_euclid(ticks_per_day);
                *self.last_day.insert((day, months_after(day, self.months)))
            }
        };
        local + (moved - day) * ticks_per_day
    }

    /// How far local time is ahead at an instant, in ticks.
    fn zone_offset(&self, instant: i128) -> i128 {
        let Some(zone) = &self.zone else { return 0 };
        let ticks_per_second = self.ticks_per_day / SECONDS_PER_DAY;
        // No zone changes its rules beyond the years that chrono can name.
        let seconds = instant
            .div_euclid(ticks_per_second)
            .clamp(-1 << 42, 1 << 42);
        let utc = DateTime::from_timestamp(seconds as i64, 0).unwrap_or_default();
        let offset = zone.offset_from_utc_datetime(&utc.naive_utc()).fix();
        i128::from(offset.local_minus_utc()) * ticks_per_second
    }

    /// A local time that the clocks skipped takes the offset from before the change, and one
    /// that they repeated takes the offset from after it.
    fn instant_of(&self, local: i128) -> i128 {
        let after = self.zone_offset(local + self.ticks_per_day);
        if self.zone_offset(local - after) == after {
            return local - after;
        }
        local - self.zone_offset(local - self.ticks_per_day)
    }

    /// The key plus the offset.
    pub fn shifted(&mut self, key: i128) -> i128 {
        let mut instant = key * self.key_sign;
        if self.months != 0 {
            let local = self.add_months(instant + self.zone_offset(instant));
            instant = self.instant_of(local);
        }
        if self.days != 0 {
            let local = instant + self.zone_offset(instant) + self.days * self.ticks_per_day;
            instant = self.instant_of(local);
        }
        instant * self.key_sign + self.rest
    }

    /// A short month takes a bound back by less than a day, and each of four conversions between
    /// zones by a day at most.
    pub fn most_ticks_back(&self) -> i128 {
        self.ticks_per_day * if self.zone.is_some() { 5 } else { 1 }
    }
}

/// The day `months` after another, or the last of that month if it is too short.
fn months_after(day: i128, months: i128) -> i128 {
    let cycles = day.div_euclid(DAYS_PER_CYCLE) + months.div_euclid(MONTHS_PER_CYCLE);
    let moved =
        NaiveDate::from_num_days_from_ce_opt(EPOCH_DAY + day.rem_euclid(DAYS_PER_CYCLE) as i32)
            .and_then(|date| {
                date.checked_add_months(Months::new(months.rem_euclid(MONTHS_PER_CYCLE) as u32))
            })
            .expect("chrono has the 800 years from 1970");
    cycles * DAYS_PER_CYCLE + i128::from(moved.num_days_from_ce() - EPOCH_DAY)
}
