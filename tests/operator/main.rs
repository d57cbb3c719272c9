//! What an operator uses: the commands, the page, the admin port and the demo.

mod audit;
mod blind;
mod browser;
mod commands;
mod demo;
mod doctor;
mod habits;
mod names;
mod page;
mod port;
mod space;
mod storm;
mod terminal;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");
