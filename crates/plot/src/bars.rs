use anyhow::Result;
use plotters::prelude::*;

use crate::{Area, COLOURS, FONT, LEGEND_STEP, LEGEND_TOP, draw_legend, page};

/// Where the longest bar ends.
const RIGHT: i32 = 660;
const TOP: i32 = 30;
const BAR_HEIGHT: i32 = 11;
const TITLE_HEIGHT: i32 = 50;
const MARK: RGBColor = RGBColor(150, 150, 150);

/// Labelled rows of horizontal bars, each with one for every entry of the legend.
pub struct Bars {
    pub title: String,
    pub legend: Vec<String>,
    pub rows: Vec<(String, Vec<Bar>)>,
    pub target: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Bar {
    pub value: f64,
    /// The true value may be higher.
    pub is_lower_bound: bool,
}

impl Bars {
    pub fn to_svg(&self) -> Result<String> {
        let bottom = self.top_of(self.rows.len());
        let height = TITLE_HEIGHT + bottom.max(LEGEND_TOP + LEGEND_STEP * self.legend.len() as i32);
        page(&self.title, (height as u32, 170), |area, legend| {
            self.draw(area, bottom)?;
            draw_legend(legend, self.legend.iter().map(String::as_str)).map(drop)
        })
    }

    fn draw(&self, area: &Area, bottom: i32) -> Result<()> {
        let values = self.rows.iter().flat_map(|(_, bars)| bars).map(|bar| bar.value);
        let most = values.chain(self.target).fold(1e-3, f64::max);
        let letters = self.rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
        let left = 22 + 8 * letters.clamp(16, 40) as i32;
        let x = |value: f64| left + (value / most * f64::from(RIGHT - left)) as i32;
        if let Some(target) = self.target {
            area.draw(&PathElement::new([(x(target), TOP - 6), (x(target), bottom)], MARK))?;
            area.draw(&Text::new(format!("target {target}"), (x(target) - 28, TOP - 20), (FONT, 15)))?;
        }
        for (row, (label, bars)) in self.rows.iter().enumerate() {
            area.draw(&Text::new(label.as_str(), (15, self.top_of(row)), (FONT, 16)))?;
            let tops = (self.top_of(row)..).step_by(BAR_HEIGHT as usize);
            for ((bar, colour), y) in bars.iter().zip(COLOURS.iter().cycle()).zip(tops) {
                area.draw(&Rectangle::new(
                    [(left, y), (x(bar.value) + 1, y + BAR_HEIGHT - 2)],
                    colour.filled(),
                ))?;
                let text = format!("{}{:.2}", if bar.is_lower_bound { "> " } else { "" }, bar.value);
                area.draw(&Text::new(text, (x(bar.value) + 5, y), (FONT, 13)))?;
            }
        }
        Ok(())
    }

    fn top_of(&self, row: usize) -> i32 {
        TOP + (row * (self.legend.len() + 1)) as i32 * BAR_HEIGHT
    }
}
