//! What the keys do.

use std::ops::ControlFlow;

use anyhow::Result;
use pmuscope_events::Bundle;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::screen::{Prompt, Top};
use super::watch::FollowedApp;
use crate::client;
use crate::options::CountingFlags;
use crate::steer::{outcome, start_request};

pub(super) const HELP: [(&str, &str); 10] = [
    ("q", "quit"),
    ("←→", "sort"),
    ("t", "threads"),
    ("b", "bundle"),
    ("e", "events"),
    ("s", "stop"),
    ("r", "reset"),
    ("n", "notes"),
    ("a", "app"),
    ("⏎", "functions"),
];

impl Top {
    pub(super) fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        self.message = None;
        match (self.prompt.take(), key.code) {
            (_, KeyCode::Char('c')) if key.modifiers.contains(KeyModifiers::CONTROL) => return ControlFlow::Break(()),
            (Some(prompt), code) => self.edit(prompt, code),
            (None, KeyCode::Esc) if self.shows_notes => self.shows_notes = false,
            (None, KeyCode::Esc | KeyCode::Enter) if self.functions.is_some() => self.functions = None,
            (None, KeyCode::Char('q') | KeyCode::Esc) => return ControlFlow::Break(()),
            (None, code) if key.modifiers.difference(KeyModifiers::SHIFT).is_empty() => self.command(code),
            (None, _) => {}
        }
        ControlFlow::Continue(())
    }

    fn command(&mut self, code: KeyCode) {
        match code {
            KeyCode::Up | KeyCode::Char('k') => self.sheet.move_selection(-1),
            KeyCode::Down | KeyCode::Char('j') => self.sheet.move_selection(1),
            KeyCode::PageUp => self.sheet.move_selection(-10),
            KeyCode::PageDown => self.sheet.move_selection(10),
            KeyCode::Left | KeyCode::Char('<') => self.sheet.move_sort(-1),
            KeyCode::Right | KeyCode::Char('>') => self.sheet.move_sort(1),
            KeyCode::Enter => self.show_functions(),
            KeyCode::Char('-') => self.sheet.reverse(),
            KeyCode::Char('n') => self.shows_notes = !self.shows_notes,
            KeyCode::Char(key @ ('t' | 'u')) => {
                let view = if key == 't' { &mut self.sheet.per_thread } else { &mut self.sheet.per_queue };
                *view = !*view;
                if let Some(interval) = self.interval().cloned() {
                    self.sheet.show(&interval);
                }
            }
            KeyCode::Char('a' | 'b' | 'e' | 's' | 'r') | KeyCode::Tab if self.receive_path.is_some() => {
                self.say("that key is for applications; --xdp-event chooses the receive path's event");
            }
            KeyCode::Char('a') | KeyCode::Tab => match FollowedApp::after(self.watch.as_ref()) {
                Ok(Some(next)) => (self.watch, self.due, self.functions) = (Some(next), None, None),
                Ok(None) => self.say("no application is running"),
                Err(problem) => self.say(problem),
            },
            KeyCode::Char('b') => {
                let choices: Vec<String> = Bundle::names().into_iter().chain(self.own_bundles.clone()).collect();
                self.prompt = Some(Prompt { is_bundle: true, text: String::new(), choices });
            }
            KeyCode::Char('e') => {
                self.prompt = Some(Prompt { is_bundle: false, text: String::new(), choices: Vec::new() })
            }
            KeyCode::Char('s') => {
                let is_counting = self.watch.as_ref().is_some_and(|watch| watch.interval.counting);
                self.steer(Ok(if is_counting { "/pmu/stop" } else { "/pmu/start" }.to_owned()));
            }
            KeyCode::Char('r') => _ = self.steer(Ok("/pmu/reset".to_owned())),
            _ => {}
        }
    }

    fn edit(&mut self, mut prompt: Prompt, code: KeyCode) {
        match code {
            KeyCode::Esc => return,
            KeyCode::Enter => return self.submit(prompt),
            KeyCode::Char(c) => prompt.text.push(c),
            KeyCode::Backspace => _ = prompt.text.pop(),
            KeyCode::Down | KeyCode::Tab | KeyCode::Up if !prompt.choices.is_empty() => {
                let (count, position) = (prompt.choices.len(), prompt.choices.iter().position(|c| *c == prompt.text));
                let step = if code == KeyCode::Up { count - 1 } else { 1 };
                prompt.text = prompt.choices[position.map_or(0, |position| (position + step) % count)].clone();
            }
            _ => {}
        }
        self.prompt = Some(prompt);
    }

    fn submit(&mut self, Prompt { is_bundle, text, choices }: Prompt) {
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        let flags = CountingFlags::only(if is_bundle { "bundle" } else { "events" }, text);
        if self.steer(start_request(&flags)) && is_bundle && !choices.iter().any(|choice| choice == text) {
            self.own_bundles.push(text.to_owned());
        }
    }

    /// Says whether the application did as it was asked.
    fn steer(&mut self, request: Result<String>) -> bool {
        let Some(FollowedApp { app, .. }) = &self.watch else { return false };
        let reply = request.and_then(|request| client::ask(app, &request));
        // The screen shows what came of it, unless that is an error or a worker has yet to switch.
        match &reply {
            Ok(reply) if reply["pending"] == 0 => {}
            Ok(reply) => self.say(outcome(app, reply)),
            Err(error) => self.say(format!("{error:#}")),
        }
        self.due = None;
        reply.is_ok()
    }
}
