//! `keelson dashboard`, and headless Chromium to look at it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, fs, path::Path};

use reqwest::blocking::{Client, RequestBuilder};

use super::shorthand::*;

const DRIVER: &str = "http://127.0.0.1:9515";

pub struct Dashboard {
    pub url: String,
    process: Child,
}

impl Dashboard {
    /// `command` is `keelson dashboard` with its credentials.
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.arg("--no-open").stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().expect("an address").unwrap();
        Self { url: line.rsplit(' ').next().unwrap().into(), process }
    }

    pub fn request(&self, method: &str, url: &str) -> RequestBuilder {
        Client::new().request(method.parse().unwrap(), url)
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// It ends with the test's host.
pub struct Browser {
    client: Client,
    session: String,
    _driver: Child,
}

impl Browser {
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const END: &str = "\u{e010}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";

    pub fn open(url: &str) -> Self {
        let mut driver = Command::new("chromedriver");
        driver.arg("--port=9515").env("HOME", env::temp_dir()).stdout(Stdio::null()).stderr(Stdio::null());
        let (_driver, client) = (driver.spawn().expect("`make test` installs chromedriver"), Client::new());
        wait_until("the browser's driver", || client.get(format!("{DRIVER}/status")).send().is_ok());
        // Chromium has no sandbox for root, which a test's host needs.
        let flags = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1360,1140"];
        let wishes = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self { client, session: format!("{DRIVER}/session"), _driver };
        let started = browser.order("", json!({"capabilities": {"alwaysMatch": wishes}}));
        browser.session += &format!("/{}", text(&started["sessionId"]));
        browser.order("/url", json!({"url": url}));
        browser
    }

    #[track_caller]
    fn order(&self, path: &str, order: Value) -> Value {
        let mut answer =
            body(self.client.post(format!("{}{path}", self.session)).body(order.to_string()).send().unwrap());
        assert!(answer["value"].get("error").is_none(), "{answer}");
        answer["value"].take()
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.order("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Of all elements that match.
    pub fn text(&self, selector: &str) -> String {
        let all =
            format!("[...document.querySelectorAll({})].map(own => own.textContent).join('\\n')", json!(selector));
        text(&self.evaluate(&all)).into()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, wanted: &str) {
        wait_until(&format!("{wanted:?} in {selector}"), || self.text(selector).contains(wanted));
    }

    pub fn press(&self, keys: &[&str]) {
        let keys = keys.concat();
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        self.order("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}]}));
    }

    /// Exceptions, and whatever the page's security policy has blocked.
    pub fn faults(&self) -> Vec<String> {
        let all = self.order("/se/log", json!({"type": "browser"}));
        items(&all).iter().filter(|own| own["source"] != "network").map(|own| text(&own["message"]).into()).collect()
    }

    /// Into the folder that `SCREENSHOTS` names, if it is set.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("SCREENSHOTS") else { return };
        let picture = body(self.client.get(format!("{}/screenshot", self.session)).send().unwrap());
        fs::write(Path::new(&folder).join(format!("{name}.png")), BASE64.decode(text(&picture["value"])).unwrap())
            .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the page\n{}\n{:#?}", self.evaluate("document.body.innerText"), self.faults());
        }
    }
}
