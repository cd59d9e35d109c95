//! The 22 queries, with the values that the TPC-H specification gives for validation.

/// The values of each query's parameters, `:1` first.
const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,0.0001",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

/// One or more statements, of which one gives rows.
pub fn text(number: usize) -> Option<String> {
    let template = tpchgen::q_and_a::queries::query(number.try_into().ok()?)?;
    // DataFusion takes no precision on an interval. `:s` numbers the streams of a throughput test.
    let mut text = template.replace("day (3)", "day").replace(":s", "0");
    let values: Vec<_> = PARAMETERS[number - 1].split(',').collect();
    for (index, value) in values.iter().enumerate().rev() {
        text = text.replace(&format!(":{}", index + 1), value);
    }
    Some(text)
}
