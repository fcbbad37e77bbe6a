//! The commands for packages.

mod catalog;
mod install;
mod lint;
mod new;
mod output;
mod publish;
mod search;
mod test;

use crate::error::Result;

#[derive(clap::Subcommand)]
pub(crate) enum PackageCommand {
    New(new::NewCommand),
    Test(test::TestCommand),
    Lint(lint::LintCommand),
    Publish(publish::PublishCommand),
    Install(install::InstallCommand),
    Upgrade(install::UpgradeCommand),
    List(install::ListCommand),
    Search(search::SearchCommand),
    Catalog(catalog::CatalogCommand),
}

impl PackageCommand {
    pub(crate) fn execute(self) -> Result {
        match self {
            Self::New(command) => command.execute(),
            Self::Test(command) => command.execute(),
            Self::Lint(command) => command.execute(),
            Self::Publish(command) => command.execute(),
            Self::Install(command) => command.execute(),
            Self::Upgrade(command) => command.execute(),
            Self::List(command) => command.execute(),
            Self::Search(command) => command.execute(),
            Self::Catalog(command) => command.execute(),
        }
    }
}
