//! Headless Chromium, over WebDriver.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::Request;

use super::web::send;
use crate::support::eventually;

pub struct Browser {
    driver: Child,
    url: String,
    _home: TempDir,
}

impl Browser {
    pub async fn open(page: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let log = home.path().join("driver.log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", home.path()).process_group(0);
        command.stdout(std::fs::File::create(&log).unwrap()).stderr(Stdio::null());
        let driver = command.spawn().expect("chromedriver should be installed; run scripts/test");
        let mut arguments = vec!["--headless", "--disable-gpu", "--disable-dev-shm-usage"];
        arguments.extend(["--disable-background-networking", "--disable-component-update"]);
        // The browser's own look-ups fail at once, so nothing leaves this host.
        arguments.extend([
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        if home.path().metadata().unwrap().uid() == 0 {
            // Chromium refuses to start as root otherwise.
            arguments.push("--no-sandbox");
        }
        let mut browser = Self { driver, url: String::new(), _home: home };
        eventually("chromedriver listens", async || {
            let log = std::fs::read_to_string(&log).unwrap();
            let port = log.split_once("successfully on port ").and_then(|it| it.1.split_once('.'));
            port.map(|(port, _)| browser.url = format!("http://127.0.0.1:{port}/session")).is_some()
        })
        .await;
        let wanted = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.url = format!("{}/{}", browser.url, session["sessionId"].as_str().unwrap());
        browser.call("/url", json!({ "url": page })).await;
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let request = Request::post(format!("{}{path}", self.url)).body(body.to_string());
        let response = send(request.unwrap()).await.unwrap();
        assert!(response.status().is_success(), "{}", response.body());
        serde_json::from_str::<Value>(response.body()).unwrap()["value"].take()
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
    }

    /// The text of each element that matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({selector:?})].map(it => it.textContent)");
        serde_json::from_value(self.evaluate(&all).await).unwrap()
    }

    pub async fn shows(&self, selector: &str, text: &str) {
        let found = async || self.texts(selector).await.iter().any(|it| it.contains(text));
        eventually(&format!("{selector} shows {text:?}"), found).await;
    }

    /// Script errors, failed requests and whatever the content security policy has refused.
    pub async fn complaints(&self) -> Value {
        self.call("/se/log", json!({ "type": "browser" })).await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The browser's processes are in the group that the driver leads.
        let _ = Command::new("bash")
            .args(["-c", &format!("kill -KILL -- -{}", self.driver.id())])
            .status();
        let _ = self.driver.wait();
    }
}
