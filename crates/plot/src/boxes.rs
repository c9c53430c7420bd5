use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::{Area, COLOURS, FONT, GRID, WIDTH, page};

const LEFT: i32 = 80;
const RIGHT: i32 = WIDTH as i32 - 40;
const TOP: i32 = 40;
const BOTTOM: i32 = 300;
const PANEL_HEIGHT: i32 = 345;
const HALF_BOX: i32 = 26;

/// Box plots of shares, in panels above each other.
pub struct Boxes {
    pub title: String,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: String,
    /// From 0 to 1: the ends of the lower whisker and of the box, the median, and the two upper ends.
    pub boxes: Vec<(String, [f64; 5])>,
}

impl Boxes {
    pub fn to_svg(&self) -> Result<String> {
        page(&self.title, (50 + PANEL_HEIGHT as u32 * self.panels.len() as u32, 0), |area, _| {
            let mut panels = self.panels.iter().zip(area.split_evenly((self.panels.len().max(1), 1)));
            panels.try_for_each(|(panel, area)| panel.draw(&area))
        })
    }
}

impl Panel {
    fn draw(&self, area: &Area) -> Result<()> {
        let y = |share: f64| BOTTOM - (share * f64::from(BOTTOM - TOP)).round() as i32;
        let write = |text: &str, at, side| {
            let style = TextStyle::from((FONT, 16)).pos(Pos::new(side, VPos::Center));
            area.draw(&Text::new(text, at, style))
        };
        write(&self.title, (LEFT, TOP - 20), HPos::Left)?;
        for percent in (0..=100).step_by(20) {
            let level = y(f64::from(percent) / 100.0);
            area.draw(&PathElement::new([(LEFT, level), (RIGHT, level)], GRID))?;
            write(&format!("{percent}%"), (LEFT - 8, level), HPos::Right)?;
        }
        for ((label, shares), index) in self.boxes.iter().zip(0..) {
            let x = LEFT + (RIGHT - LEFT) * (2 * index + 1) / (2 * self.boxes.len() as i32);
            let [least, lower, median, upper, most] = shares.map(y);
            let across = |level, half, style: ShapeStyle| {
                area.draw(&PathElement::new([(x - half, level), (x + half, level)], style))
            };
            let corners = [(x - HALF_BOX, upper), (x + HALF_BOX, lower)];
            area.draw(&PathElement::new([(x, least), (x, most)], BLACK))?;
            area.draw(&Rectangle::new(corners, WHITE.filled()))?;
            area.draw(&Rectangle::new(corners, COLOURS[2].stroke_width(2)))?;
            across(least, HALF_BOX / 2, BLACK.into())?;
            across(most, HALF_BOX / 2, BLACK.into())?;
            across(median, HALF_BOX, COLOURS[3].stroke_width(3))?;
            write(&format!("{:.0}%", 100.0 * shares[2]), (x + HALF_BOX + 5, median), HPos::Left)?;
            write(label, (x, BOTTOM + 18), HPos::Center)?;
        }
        Ok(())
    }
}
