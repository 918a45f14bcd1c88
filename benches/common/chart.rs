//! The bar charts in `docs/`, as SVG.

use std::fs;

const LABELS: usize = 400;
const BARS: usize = 300;
const ROW: usize = 24;

pub struct Bar {
    pub label: String,
    /// From 0 to 1.
    pub length: f64,
    pub value: String,
    pub is_bright: bool,
}

/// `mark` is the length at which a line crosses all bars.
pub fn write(name: &str, title: &str, bars: &[Bar], mark: Option<f64>) {
    let (width, height) = (LABELS + BARS + 100, (bars.len() + 2) * ROW);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n<text x='12' y='20' font-weight='bold'>{title}</text>\n"
    );
    if let Some(x) = mark.map(|mark| LABELS as f64 + mark * BARS as f64) {
        svg += &format!(
            "<line x1='{x:.0}' x2='{x:.0}' y1='{}' y2='{}' stroke='#bbb'/>\n",
            ROW + 4,
            height - 8
        );
    }
    for (Bar { label, length, value, is_bright }, y) in bars.iter().zip((ROW + 12..).step_by(ROW)) {
        let (length, colour) =
            ((length * BARS as f64) as usize, if *is_bright { "#2a78c4" } else { "#9aa5b1" });
        svg += &format!(
            "<text x='{}' y='{text}' text-anchor='end'>{label}</text><rect x='{LABELS}' y='{y}' width='{length}' height='16' fill='{colour}'/>\
             <text x='{}' y='{text}'>{value}</text>\n",
            LABELS - 8,
            LABELS + length + 6,
            text = y + 13
        );
    }
    fs::write(format!("{}/target/{name}.svg", super::ROOT), svg + "</svg>\n").unwrap();
    println!("\nThe chart is in target/{name}.svg.");
}
