use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::inert;

/// Aligned columns, in which every cell is [`inert`]. Nothing is cut short, so ids can be copied:
/// put the column with long texts last.
#[derive(Default)]
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn with_headings<const N: usize>(headings: [&str; N]) -> Self {
        let mut table = Self::default();
        table.row(headings);
        table
    }

    pub fn row<const N: usize>(&mut self, cells: [impl AsRef<str>; N]) {
        self.0.push(cells.iter().map(|cell| inert(cell.as_ref())).collect());
    }

    /// Puts a column before the others.
    pub fn after_column<'a>(
        mut self,
        heading: &'a str,
        cells: impl Iterator<Item = &'a str>,
    ) -> Self {
        for (row, cell) in self.0.iter_mut().zip([heading].into_iter().chain(cells)) {
            row.insert(0, inert(cell));
        }
        self
    }

    pub fn print(&self) -> io::Result<()> {
        let columns = self.0.iter().map(Vec::len).max().unwrap_or(0);
        let widest =
            |at| self.0.iter().filter_map(|row| row.get(at)).map(|s: &String| s.width()).max();
        let widths: Vec<usize> = (0..columns).filter_map(widest).collect();
        let mut stdout = io::stdout().lock();
        for row in &self.0 {
            let pad = |(cell, width): (&String, &usize)| {
                format!("{cell}{}", " ".repeat(width + 2 - cell.width()))
            };
            writeln!(
                stdout,
                "{}",
                row.iter().zip(&widths).map(pad).collect::<String>().trim_end()
            )?;
        }
        Ok(())
    }
}
