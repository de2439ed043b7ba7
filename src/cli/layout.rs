//! Paragraphs and tables that fit the terminal.

use std::collections::BTreeMap;
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
use console::{Term, measure_text_width, style};

use crate::cluster::agents::Silent;
use crate::text::{counted, printable};

/// For prose that goes to a file or a pipe.
const USUAL_WIDTH: usize = 80;
/// Longer lines of prose are hard to read, and shorter ones hold too little.
const PROSE_WIDTHS: std::ops::RangeInclusive<usize> = 40..=100;
const GAP: usize = 2;
/// A name is not cut shorter than this.
const SHORTEST_NAME: usize = 12;

/// `None` where there is no terminal, and `COLUMNS` is not set.
pub fn width() -> Option<usize> {
    let asked =
        std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).filter(|&columns| columns > 0);
    asked.or_else(|| Some(Term::stdout().size_checked()?.1.into()))
}

/// Wraps `text` after `lead`, with later lines indented as far. A word is never split, so that it can be copied.
pub fn paragraph(out: &mut dyn Write, lead: &str, text: &str) -> io::Result<()> {
    hanging(out, lead, measure_text_width(lead), text)
}

/// The same, with later lines indented by `indent`.
pub fn hanging(out: &mut dyn Write, lead: &str, indent: usize, text: &str) -> io::Result<()> {
    static WIDTH: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        width().unwrap_or(USUAL_WIDTH).clamp(*PROSE_WIDTHS.start(), *PROSE_WIDTHS.end())
    });
    write!(out, "{lead}")?;
    let mut column = measure_text_width(lead);
    for (index, word) in printable(text).split(' ').enumerate() {
        let length = if word.is_ascii() { word.len() } else { measure_text_width(word) };
        if column > indent && column + 1 + length > *WIDTH {
            write!(out, "\n{:indent$}", "")?;
            column = indent;
        } else if index > 0 {
            write!(out, " ")?;
            column += 1;
        }
        write!(out, "{word}")?;
        column += length;
    }
    writeln!(out)
}

/// Aligned columns in kubectl's style. A heading that starts with `>` aligns its column to the right.
pub fn table(
    out: &mut dyn Write,
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(|name| name.trim_start_matches('>')));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, GAP as u16));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    for (index, line) in table.lines().enumerate() {
        let line = style(line.trim_end());
        writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
    }
    Ok(())
}

/// What gives way when a table is wider than the terminal. Figures never do.
pub struct Slack<'a> {
    /// Columns to leave out, in this order, after a `NAMESPACE` that is the same in every row.
    pub spare: &'a [&'a str],
    /// Columns of names, which then lose their middles.
    pub names: &'a [&'a str],
}

pub fn fitted_table(
    out: &mut dyn Write,
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    slack: Slack,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().collect();
    let Some(room) = width() else { return table(out, headings, rows) };
    let widest = |column: usize| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]))
            .fold(headings[column].trim_start_matches('>').len(), Ord::max)
    };
    let mut widths: BTreeMap<_, _> = (0..headings.len()).map(|column| (column, widest(column))).collect();
    // The last cell of a terminal's line is left empty, or some would wrap.
    let is_too_wide = |widths: &BTreeMap<usize, usize>| {
        widths.values().map(|width| width + GAP).sum::<usize>() - GAP >= room
    };
    let column = |name: &str| headings.iter().position(|heading| heading.trim_start_matches('>') == name);
    let same_namespace =
        column("NAMESPACE").filter(|&column| rows.iter().all(|row| row[column] == rows[0][column]));
    for spare in same_namespace.into_iter().chain(slack.spare.iter().filter_map(|name| column(name))) {
        if is_too_wide(&widths) {
            widths.remove(&spare);
        }
    }
    while is_too_wide(&widths) {
        let names = widths
            .iter_mut()
            .filter(|(column, width)| slack.names.contains(&headings[**column]) && **width > SHORTEST_NAME);
        let Some((_, width)) = names.max_by_key(|(_, width)| **width) else { break };
        *width -= 1;
    }
    let kept: Vec<_> = widths.keys().map(|&column| headings[column]).collect();
    table(
        out,
        &kept,
        rows.iter()
            .map(|row| widths.iter().map(|(&column, &width)| shortened(&row[column], width)).collect()),
    )
}

/// Generated names differ at their ends.
fn shortened(name: &str, width: usize) -> String {
    let characters: Vec<_> = name.chars().collect();
    if characters.len() <= width {
        return name.into();
    }
    let (start, end) = (&characters[..width / 2], &characters[characters.len() - (width - 1) / 2..]);
    format!("{}~{}", String::from_iter(start), String::from_iter(end))
}

/// Names each silent agent's node, a line for each reason.
pub fn silent_agents(out: &mut dyn Write, silent: &[Silent]) -> io::Result<()> {
    if silent.is_empty() {
        return Ok(());
    }
    let heading = format!("{} did not answer:", counted(silent.len() as u64, "agent", "agents"));
    writeln!(out, "\n{}", style(heading).yellow().bold())?;
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for agent in silent {
        by_reason.entry(&agent.reason).or_default().push(format!("{} ({})", agent.node, agent.pod));
    }
    by_reason
        .into_iter()
        .try_for_each(|(reason, agents)| hanging(out, "  ", 4, &format!("{}: {reason}", agents.join(", "))))
}
