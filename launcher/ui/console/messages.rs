//! Writing the printouts that are prun's own text, and not the output of a rank.

use std::io::{self, Write};

use super::Style;
use super::line_writer::LineWriter;
use crate::head::{FarmReport, Printout, Record};
use crate::ui::display::{self, account, json_report};
use crate::ui::message::{Advice, Message};
use crate::ui::plog;

/// Writes nothing for the other printouts.
pub fn write(
    printout: &Printout,
    style: &Style,
    advice: Advice,
    line_writer: &mut LineWriter<'_>,
    file: &mut impl Write,
) -> io::Result<()> {
    match printout {
        Printout::Warning(..)
        | Printout::Record(Record { is_alert: true, .. })
        | Printout::Farm(FarmReport::SetAside { .. })
            if style.is_quiet =>
        {
            Ok(())
        }
        Printout::Warning(warning, hosts) => {
            line_writer.write_message(&Message::about_hosts(warning, hosts), file)
        }
        Printout::Farm(FarmReport::SetAside { host, failures }) => {
            let title =
                format!("{host} gets no tasks for now, because {failures} in a row failed there");
            let hint = "check that the host has the program, its files and room on its disks";
            line_writer.write_message(&Message::warning(title).hint(hint), file)
        }
        Printout::Failure(failure) => {
            line_writer.write_message(&Message::failure(failure, advice), file)
        }
        Printout::Restart(restart) => {
            line_writer.write_message(&Message::restart(restart, advice), file)
        }
        Printout::NoRestart(reason) => {
            line_writer.write_message(&Message::no_restart(reason), file)
        }
        Printout::Record(record) => {
            let lines = String::from_iter(plog::lines(record).map(|line| line + "\n"));
            line_writer.write_message(&lines, file)
        }
        Printout::Default(setting, host) => {
            line_writer.write_message(&Message::note(format!("default on {host}: {setting}")), file)
        }
        Printout::Timing(it) => line_writer.write_message(&account::timing(it), file),
        Printout::Usage(it) => line_writer.write_message(&account::usage(it), file),
        Printout::Statuses(it) => line_writer.write_message(&account::statuses(it), file),
        Printout::Report(it) => {
            line_writer.close_line(file).and_then(|()| json_report::write(it, advice, file))
        }
        Printout::View(view, placed) => display::show(*view, placed, file),
        Printout::Output(..) | Printout::EndOfXml | Printout::Farm(_) => Ok(()),
    }
}
