use anyhow::Result;
use plotters::prelude::*;

use crate::{Area, COLOURS, FONT, GRID, draw_legend, page};

/// Curves over a logarithmic x axis, which is marked at the first curve's points.
#[derive(Clone, Debug)]
pub struct Plot {
    pub title: String,
    pub x_label: String,
    pub y_label: String,
    /// Explains the hollow points.
    pub bound_label: String,
    pub curves: Vec<Curve>,
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub label: &'static str,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The true value may be higher. Such a point is drawn hollow.
    pub is_lower_bound: bool,
}

impl Plot {
    pub fn to_svg(&self) -> Result<String> {
        page(&self.title, (460, 270), |chart, legend| {
            self.draw_curves(chart)?;
            self.draw_legend(legend)
        })
    }

    fn draw_curves(&self, area: &Area<'_>) -> Result<()> {
        let points = || self.curves.iter().flat_map(|curve| &curve.points);
        let left = points().map(|point| point.x).fold(f64::MAX, f64::min);
        let right = points().map(|point| point.x).fold(0.0, f64::max);
        let top = points().map(|point| point.y).fold(1.0, f64::max);
        let marks = self.curves.iter().take(1).flat_map(|curve| &curve.points).map(|point| point.x);
        let x_axis = (left / 1.1..right * 1.1).log_scale().with_key_points(marks.collect());
        let mut chart = ChartBuilder::on(area)
            .margin(15)
            .x_label_area_size(45)
            .y_label_area_size(50)
            .build_cartesian_2d(x_axis, 0.0..top * 1.07)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .light_line_style(GRID)
            .bold_line_style(GRID)
            .label_style((FONT, 16))
            .x_label_formatter(&|x| x.to_string())
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .draw()?;
        for (curve, colour) in self.curves.iter().zip(COLOURS.iter().cycle()) {
            let place = |point: &Point| (point.x, point.y);
            chart.draw_series(LineSeries::new(curve.points.iter().map(place), colour.stroke_width(2)))?;
            for point in &curve.points {
                let hole = point.is_lower_bound.then(|| Circle::new(place(point), 3, WHITE.filled()));
                chart.draw_series([Circle::new(place(point), 5, colour.filled())].into_iter().chain(hole))?;
            }
        }
        Ok(())
    }

    fn draw_legend(&self, area: &Area<'_>) -> Result<()> {
        let y = draw_legend(area, self.curves.iter().map(|curve| curve.label))?;
        area.draw(&Circle::new((13, y), 4, BLACK.stroke_width(2)))?;
        Ok(area.draw(&Text::new(self.bound_label.as_str(), (34, y - 6), (FONT, 16)))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_picture_has_every_label_and_a_hole_in_each_lower_bound() {
        let points = [(2.0, false), (10.0, false), (40.0, true)];
        let points = points.map(|(x, is_lower_bound)| Point { x, y: x / 4.0, is_lower_bound }).to_vec();
        let plot = Plot {
            title: "Times".into(),
            x_label: "Attack".into(),
            y_label: "Seconds".into(),
            bound_label: "Timed out".into(),
            curves: vec![Curve { label: "this & that", points }],
        };
        let svg = plot.to_svg().unwrap();
        for text in ["Times", "Attack", "Seconds", "Timed out", "this &amp; that", "40"] {
            assert!(svg.lines().any(|line| line == text), "{text}: {svg}");
        }
        assert_eq!([r#"r="5""#, r#"r="3""#].map(|radius| svg.matches(radius).count()), [3, 1]);
    }
}
