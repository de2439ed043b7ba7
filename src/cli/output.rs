//! Printing a result for a person or a program.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use comfy_table::{CellAlignment, presets};
use console::style;
use serde::Serialize;

use crate::cluster::agents::Silent;
use crate::text::{counted, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// Output format
    #[arg(short = 'o', long = "output", value_enum, default_value_t = Format::Text)]
    pub format: Format,
}

/// Whoever read standard output has gone, as `head` does. The program ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

impl Output {
    /// Prints `value` as JSON, or lets `text` write it for a person.
    pub fn print<T: Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        to_stdout(|out| match self.format {
            Format::Text => text(out),
            Format::Json => {
                serde_json::to_writer_pretty(&mut *out, value)?;
                writeln!(out)
            }
        })
    }
}

pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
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
        column.set_padding((0, 2));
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
    by_reason.into_iter().try_for_each(|(reason, agents)| {
        writeln!(out, "  {}", printable(&format!("{}: {reason}", agents.join(", "))))
    })
}
