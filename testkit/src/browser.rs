//! A headless Chromium, driven through ChromeDriver by keyboard and script.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::process::{Daemon, Scratch};
use crate::{free_port, json_call, tools};

/// WebDriver's codes for two keys.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// It only bounds a failure, and is shorter than the testkit's own so that the page can be shown.
const PATIENCE: Duration = Duration::from_secs(60);
/// It asks nothing of any server but those that a test names.
const FLAGS: [&str; 9] = [
    "--headless",
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
];

/// The browser and its driver.
pub fn programs() -> Result<[PathBuf; 2]> {
    let find = |name| {
        tools::on_path(name).with_context(|| {
            format!("{name} is not on the PATH; install the packages chromium and chromium-driver")
        })
    };
    Ok([find("chromium")?, find("chromedriver")?])
}

/// Names that end in `.test` lead to loopback in it.
pub struct Browser {
    port: u16,
    session: String,
    _driver: Daemon,
    _directory: Scratch,
}

impl Browser {
    pub async fn start() -> Self {
        let [chromium, driver] = programs().expect("a browser");
        let (directory, port) = (Scratch::new("chromium"), free_port());
        let mut driver = Daemon::spawn(driver, &directory.join("log"), |command| {
            command.arg(format!("--port={port}")).env("HOME", directory.path())
        });
        driver.listening_on(port).await;
        let mut flags = FLAGS.map(str::to_owned).to_vec();
        flags.push(format!("--user-data-dir={}", directory.join("profile").display()));
        // As root it does not start with its sandbox.
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        }}});
        let (status, made) =
            json_call(port, "POST /session", &[], &wanted).await.expect("an answer");
        assert_eq!(status, 200, "{made}\n{}", driver.log());
        let session = made["value"]["sessionId"].as_str().expect("a session").to_owned();
        let browser = Self { port, session, _driver: driver, _directory: directory };
        browser.resize(1240, 860).await;
        browser
    }

    async fn post(&self, command: &str, body: Value) -> Value {
        let call = format!("POST /session/{}/{command}", self.session);
        let (status, mut answer) =
            json_call(self.port, &call, &[], &body).await.expect("an answer");
        assert_eq!(status, 200, "{command} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
    }

    /// Sets the system's theme, `light` or `dark`.
    pub async fn prefer(&self, theme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": theme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features})).await;
    }

    pub async fn open(&self, url: &str) {
        self.post("url", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    pub async fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// The text that the page shows.
    pub async fn text(&self) -> String {
        self.eval("document.body.innerText").await.as_str().unwrap_or_default().to_owned()
    }

    pub async fn until(&self, expression: &str) {
        let started = Instant::now();
        while self.eval(&format!("Boolean({expression})")).await != true {
            if started.elapsed() > PATIENCE {
                let (text, errors) = (self.text().await, self.errors().await);
                panic!("waited in vain until {expression}\n{text}\n{errors:?}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn until_shown(&self, text: &str) {
        self.until(&format!("document.body.innerText.includes({})", json!(text))).await;
    }

    /// Presses the key of each character.
    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": Value::from_iter(strokes)});
        self.post("actions", json!({"actions": [keyboard]})).await;
    }

    /// Presses Tab until the focus is on the control whose text or label contains `name`.
    pub async fn tab_to(&self, name: &str) {
        let has_focus = format!(
            "(own => own.matches('a, button, input, select, summary') && \
             (own.labels?.[0]?.textContent ?? own.ariaLabel ?? own.textContent).includes({}))(document.activeElement)",
            json!(name)
        );
        for _ in 0..200 {
            if self.eval(&has_focus).await == true {
                return;
            }
            self.press(TAB).await;
        }
        panic!("the keyboard does not reach {name:?} in\n{}", self.text().await);
    }

    pub async fn choose(&self, name: &str) {
        self.tab_to(name).await;
        self.press(ENTER).await;
    }

    /// Replaces the text of a field.
    pub async fn fill(&self, name: &str, text: &str) {
        self.tab_to(name).await;
        self.eval("document.activeElement.value = ''").await;
        self.press(text).await;
    }

    /// What the page has logged as an error since the last call.
    pub async fn errors(&self) -> Vec<String> {
        let log = self.post("se/log", json!({"type": "browser"})).await;
        let errors =
            log.as_array().into_iter().flatten().filter(|entry| entry["level"] == "SEVERE");
        errors.map(|entry| entry["message"].as_str().unwrap_or_default().to_owned()).collect()
    }

    /// Saves the page in both themes, if `FAUCET_SCREENSHOTS` names a directory.
    pub async fn screenshot(&self, name: &str) {
        let Some(directory) = env::var_os("FAUCET_SCREENSHOTS") else { return };
        for theme in ["dark", "light"] {
            self.prefer(theme).await;
            let whole = json!({"captureBeyondViewport": true});
            let picture = self.devtools("Page.captureScreenshot", whole).await;
            let png =
                BASE64_STANDARD.decode(picture["data"].as_str().expect("text")).expect("base64");
            fs::write(Path::new(&directory).join(format!("{name}-{theme}.png")), png)
                .expect("a file");
        }
    }
}
