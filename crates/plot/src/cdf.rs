use std::ops::Range;

use anyhow::Result;
use plotters::prelude::*;

use crate::{Area, COLOURS, FONT, GRID, draw_legend, page};

/// The places at which each curve is drawn, so that a file's size does not grow with the samples.
const STEPS: u32 = 200;

/// Cumulative distributions over a logarithmic x axis.
pub struct Cdf {
    pub title: String,
    pub x_label: String,
    pub y_label: String,
    /// Explains the marks.
    pub mark_label: String,
    pub range: Range<f64>,
    /// A curve with fewer samples ends below 100%.
    pub population: usize,
    pub curves: Vec<Distribution>,
}

pub struct Distribution {
    pub label: &'static str,
    pub samples: Vec<f64>,
    /// Points to compare it with, whose y is from 0 to 1.
    pub marks: Vec<(f64, f64)>,
}

impl Cdf {
    pub fn to_svg(&self) -> Result<String> {
        page(&self.title, (420, 190), |chart, legend| {
            self.draw_curves(chart)?;
            let y = draw_legend(legend, self.curves.iter().map(|curve| curve.label))?;
            legend.draw(&Circle::new((13, y), 5, BLACK.stroke_width(2)))?;
            Ok(legend.draw(&Text::new(self.mark_label.as_str(), (34, y - 6), (FONT, 16)))?)
        })
    }

    fn draw_curves(&self, area: &Area) -> Result<()> {
        let Range { start, end } = self.range;
        let mut builder = ChartBuilder::on(area);
        builder.margin(15).x_label_area_size(45).y_label_area_size(65);
        let mut chart = builder.build_cartesian_2d((start..end * 1.1).log_scale(), 0.0..1.03)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).light_line_style(GRID).bold_line_style(GRID).label_style((FONT, 16));
        mesh.y_labels(6)
            .x_label_formatter(&|x| format!("{}", *x as f32))
            .y_label_formatter(&|y| format!("{:.0}%", y * 100.0))
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .draw()?;
        for (curve, colour) in self.curves.iter().zip(COLOURS.iter().cycle()) {
            let point = |step| {
                let x = start * (end / start).powf(f64::from(step) / f64::from(STEPS));
                let below = curve.samples.iter().filter(|&&sample| sample <= x).count();
                (x, below as f64 / self.population.max(1) as f64)
            };
            chart.draw_series(LineSeries::new((0..=STEPS).map(point), colour.stroke_width(2)))?;
            chart
                .draw_series(curve.marks.iter().map(|&mark| Circle::new(mark, 5, colour.stroke_width(2))))?;
        }
        Ok(())
    }
}
