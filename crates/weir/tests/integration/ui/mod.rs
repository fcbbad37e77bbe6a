//! The user interfaces: the terminal, the web pages and the language server.

mod browser;
mod chromium;
mod editor;
mod lsp;
mod pages;
mod terminal;
