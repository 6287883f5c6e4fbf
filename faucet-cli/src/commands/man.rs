//! The manual page: one page for all the commands, of the sections that clap_mangen makes of each.

use std::io::{self, Write};

use clap::{Arg, Command, CommandFactory};
use clap_mangen::Man;
use faucet_core::Result;

use crate::{Cli, console};

type Section = fn(&Man, &mut dyn Write) -> io::Result<()>;

const BODY: [Section; 3] =
    [Man::render_synopsis_section, Man::render_description_section, Man::render_options_section];

pub fn execute() -> Result<()> {
    console::print(page(Cli::command()))
}

fn page(command: Command) -> String {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut page = render(&command, &[Man::render_title]);
    // A hyphenated option could not be copied.
    page += ".ad l\n.nh\n";
    page += &render(&command, &[Man::render_name_section]);
    page += &render(&command, &BODY);
    page += ".SH COMMANDS\n";
    add_subcommands(&mut page, &command);
    page + &render(&command, &[Man::render_extra_section]).replace("EXTRA", "\"EXIT STATUS\"")
}

fn add_subcommands(page: &mut String, parent: &Command) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let is_shared = |arg: &Arg| arg.is_global_set() || arg.get_id() == "help";
        let own =
            command.clone().mut_args(|arg| if is_shared(&arg) { arg.hide(true) } else { arg });
        let mut body = render(&own, &BODY);
        if own.get_after_long_help().or(own.get_after_help()).is_some() {
            body += &format!(".nf\n{}.fi\n", render(&own, &[Man::render_extra_section]));
        }
        *page += &format!(".SS \"{}\"\n", own.get_bin_name().unwrap_or(own.get_name()));
        let lines = body.split_inclusive('\n');
        page.extend(lines.map(|line| if line.starts_with(".SH") { ".PP\n" } else { line }));
        add_subcommands(page, command);
    }
}

fn render(command: &Command, sections: &[Section]) -> String {
    let (man, mut text) = (Man::new(command.clone()), Vec::new());
    sections
        .iter()
        .try_for_each(|section| section(&man, &mut text))
        .expect("memory takes any write");
    String::from_utf8_lossy(&text).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_commands_are_covered_and_hidden_ones_are_not() {
        let limit = Arg::new("limit").long("limit").default_value("10").help("How many");
        let inner = Command::new("inner").arg(limit);
        let page = page(
            Command::new("tool")
                .subcommand(Command::new("outer").subcommand(inner))
                .subcommand(Command::new("secret").hide(true)),
        );
        let (_, inner) = page.split_once(".SS \"tool outer inner\"\n").expect(&page);
        assert!(
            ["\\-\\-limit", "How many", "10"].iter().all(|part| inner.contains(part)),
            "{page}"
        );
        assert!(!page.contains("secret"), "{page}");
    }
}
