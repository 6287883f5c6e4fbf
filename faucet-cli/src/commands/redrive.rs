use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use faucet_core::Result;
use faucet_recovery::queue::Destination;

use super::queue::{Matches, Sending, Verb};

#[derive(Args)]
#[command(mut_arg("queue", |queue| queue.help("The dead-letter queue, or a QUEUE.parked")))]
pub struct Redrive {
    #[command(flatten)]
    matches: Matches,
    /// Send every message to this queue, in place of the one that it died in
    #[arg(long, value_name = "QUEUE", value_parser = NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// A jq program that gives each match its new body, as in '.currency = "EUR"'
    #[arg(long, value_name = "JQ")]
    edit: Option<String>,
    #[command(flatten)]
    sending: Sending,
}

impl Redrive {
    pub async fn execute(self) -> Result<()> {
        self.sending.send(Verb::Redrive, self.matches, Destination::Back(self.to), self.edit).await
    }
}
