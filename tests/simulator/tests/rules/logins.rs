//! What login libraries need in order to keep a token.

use std::time::{SystemTime, UNIX_EPOCH};

use arm_simulator::{Config, TENANT};
use http::Request;
use serde_json::json;

use crate::client::Client;

#[tokio::test]
async fn a_token_says_when_it_expires_and_discovery_names_the_login_host() {
    let client = Client::new(Config { login_origin: Some("https://login.test:444".into()), ..Config::default() });
    let form = "grant_type=client_credentials&client_id=a&client_secret=b";
    let request = Request::post(format!("/{TENANT}/oauth2/token")).body(form.into()).unwrap();
    let answer = client.exchange(request).await.unwrap().body;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let expires_on: u64 = answer["expires_on"].as_str().unwrap().parse().unwrap();
    assert!(expires_on.abs_diff(now + answer["expires_in"].as_u64().unwrap()) < 60);
    let holder = client.with_token(answer["access_token"].as_str().unwrap().to_owned());
    assert_eq!(holder.get(client.arm.group().id()).await.status, 200);

    let discovery = client.get("/common/discovery/instance").await.body;
    assert_eq!(discovery["metadata"][0]["aliases"], json!(["login.test:444"]));
}
