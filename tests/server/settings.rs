//! Config files, variables and flags.

use std::{fs, path::Path, time::Duration};

use armcache::{
    Cloud, Config,
    config::{Override, Rate},
};
use tempfile::tempdir;

use crate::scene::{BINARY, NO_UPSTREAM, start_error};

fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempdir().unwrap();
    let file = folder.path().join("armcache.toml");
    fs::write(&file, text).unwrap();
    Config::load(Some(&file), &[]).map_err(|error| error.to_string())
}

fn from_variables(variables: &[(&str, &str)]) -> Result<Config, String> {
    let variables = variables.iter().map(|(name, text)| (format!("ARMCACHE_{name}"), text.to_string()));
    let config = Override::from_variables(variables).and_then(|overrides| Config::load(None, &overrides));
    config.map_err(|error| error.to_string())
}

fn shipped(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(name)).unwrap()
}

#[test]
fn example_gives_every_key_with_its_default() {
    fn keys(value: &serde_json::Value) -> Vec<&str> {
        value
            .as_object()
            .into_iter()
            .flatten()
            .flat_map(|(key, value)| keys(value).into_iter().chain([key.as_str()]))
            .collect()
    }
    let example = shipped("armcache.toml");
    assert_eq!(load(&example).unwrap(), Config::default());
    let words: Vec<_> = example
        .lines()
        .flat_map(|line| line.split(['#', ' ', '[', ']', '"']))
        .flat_map(|word| word.split('.'))
        .collect();
    for key in keys(&serde_json::to_value(Config::default()).unwrap()) {
        assert!(words.contains(&key), "{key} is missing from the example");
    }
}

#[test]
fn long_ttl_profile_keeps_answers_for_one_to_ten_minutes() {
    let ttl = load(shipped("read-only.toml")).unwrap().ttl;
    for ttl in ttl.types.values().map(|ttl| **ttl).chain([ttl.compute, ttl.network]) {
        assert!((60..=600).contains(&ttl.as_secs()));
    }
}

#[test]
fn file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "cloud = \"usgov\"\n[ttl.types]\n\"Microsoft.Compute/disks\" = \"90s\"\n[[rules]]\nclient = \"az\"\nmax_ttl = \"0s\"\n";
    let expected = load(clean).unwrap();
    assert_eq!((expected.cloud, expected.ttl.types.len()), (Cloud::UsGov, 1));
    let typed = clean
        .replace("usgov", "AzureUSGovernmentCloud")
        .replace("Microsoft.Compute/disks", "microsoft.compute/DISKS")
        .replace("\"az", "\"AZ")
        .replace("90s", "1m 30s");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let powershell: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [typed.into_bytes(), windows.into_bytes(), powershell] {
        assert_eq!(load(variant).unwrap(), expected);
    }
}

#[test]
fn bad_file_is_refused_with_its_line_and_cause() {
    for (text, place, cause) in [
        ("\nlisen = \"127.0.0.1:1\"", "line 2", "unknown field `lisen`"),
        ("[ttl]\n\ncompute = \"5 parsecs\"", "line 3, at `compute`", "expected a duration"),
        ("[ttl]\ncompute = 5", "line 2, at `compute`", "expected a duration"),
        ("[ttl.types]\n\"Microsoft.Web/sites\" = \"5s\"", "line 2", "not a type that armcache caches"),
        ("cloud = \"mars\"", "line 1, at `cloud`", "public, usgov or china"),
        ("upstream = \"http://arm.example\"", "upstream", "loopback only"),
        ("upstream = \"https://arm.example/path\"", "line 1", "is not a URL such as"),
        ("plain_http = true\nlisten = \"0.0.0.0:80\"", "plain_http", "force_plain_http"),
        ("tls_cert = \"a.pem\"", "tls_key", "both or neither"),
        ("[limits]\nread_timeout = \"0s\"", "limits.read_timeout", "above 0"),
        ("[[rules]]\nmax_ttl = \"1s\"", "rules", "a client or a principal"),
        ("[[rules]]\nclient = \"az\"", "rules", "needs max_ttl, min_ttl or client_rules"),
        ("[[rules]]\nclient = \"az\"\nmin_ttl = \"1m\"\nmax_ttl = \"1s\"", "rules", "min_ttl is above max_ttl"),
        ("admin_token = \"(hidden)\"", "admin_token", "placeholder that check-config prints"),
        ("redis = \"(hidden)\"", "redis", "placeholder that check-config prints"),
        ("redis = \"redis://:hunter2@localhost", "line 1, at `redis`", "string"),
    ] {
        let message = load(text).unwrap_err();
        assert!(message.contains(place) && message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("armcache.toml");
    let text = "listen = \"127.0.0.1:1\"\nadmin_listen = \"127.0.0.1:2\"\nstate_dir = \"state\"\nadmin_token = \"hunter2\"\n[ttl]\ncatalog = \"2h\"";
    fs::write(&file, text).unwrap();
    let mut command = harness::command(BINARY);
    command.args(["check-config", "--listen", "127.0.0.1:5", "--upstream", NO_UPSTREAM, "--config"]).arg(&file);
    command.envs([
        ("ARMCACHE_LISTEN", "127.0.0.1:3"),
        ("ARMCACHE_ADMIN_LISTEN", "127.0.0.1:4"),
        ("ARMCACHE_TTL", "1m"),
    ]);
    // The last is what Kubernetes sets for a Service named armcache.
    command.envs([
        ("ARMCACHE_TTL__NETWORK", "2m"),
        ("ARMCACHE_LIMITS__WAITERS", "7"),
        ("ARMCACHE_PORT", "tcp://10.0.0.1:8443"),
    ]);
    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();

    assert!(!printed.contains("hunter2"));
    let config = load(printed.replace("(hidden)", "hunter2")).unwrap();
    assert_eq!((config.listen.port(), config.admin_listen.port(), config.limits.waiters), (5, 4, 7));
    assert_eq!([config.ttl.compute, config.ttl.network, config.ttl.catalog], [1, 2, 120].map(Duration::from_mins));
    assert_eq!(config.state_dir.unwrap(), folder.path().join("state"));
    assert!(!folder.path().join("state").exists(), "checking makes nothing");
}

#[test]
fn check_config_shows_what_each_client_may_be_given() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("armcache.toml");
    fs::write(&file, "state_dir = 'state'\n[[rules]]\nclient = 'cluster-autoscaler'\nclient_rules = false").unwrap();
    let mut command = harness::command(BINARY);
    command.args(["check-config", "--upstream", NO_UPSTREAM, "--config"]).arg(&file);
    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
    for row in ["# azuredisk-csi: reads and lists of", "# cloud-provider-azure: lists", "# cluster-autoscaler (off): "]
    {
        assert!(printed.contains(row), "{printed}");
    }
}

#[test]
fn bad_flag_variable_or_port_is_named() {
    assert!(start_error(|command| command.args(["--ttl", "soon"])).starts_with("armcache: --ttl: "));
    assert!(
        start_error(|command| command.env("ARMCACHE_CACHE__MAX_SIEZ", "1GiB"))
            .contains("ARMCACHE_CACHE__MAX_SIEZ: unknown field")
    );
    assert!(start_error(|command| command.args(["--config", "absent.toml"])).contains("absent.toml: No such file"));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (flag, setting) in
        [("--listen", "listen"), ("--admin-listen", "admin_listen"), ("--connect-listen", "connect_listen")]
    {
        let message = start_error(|command| command.args([flag, &address]));
        assert!(message.contains(&format!("{setting} {address}: Address already in use")), "{message}");
    }
}

#[test]
fn check_config_refuses_what_serve_would() {
    for (variable, value, cause) in [
        ("ARMCACHE_REDIS", "http://:hunter2@localhost", "redis: the URL must be"),
        ("ARMCACHE_INVENTORY__EXTRA_RESOURCE_GROUPS", "a/b", "inventory: "),
        ("ARMCACHE_UPSTREAM_CA", "absent.pem", "absent.pem: No such file"),
    ] {
        let mut command = harness::command(BINARY);
        let checked = command.args(["check-config", "--upstream", NO_UPSTREAM]).env(variable, value).output().unwrap();
        let message = String::from_utf8(checked.stderr).unwrap();
        assert!(!checked.status.success() && message.contains(cause) && !message.contains("hunter2"), "{message}");
        assert_eq!(start_error(|command| command.env(variable, value)), message);
    }
}

#[test]
fn variables_set_optional_numbers_and_both_halves_of_a_rate() {
    let variables = [
        ("QUOTA__REPLICAS", "3"),
        ("QUOTA__PRINCIPAL", "{ capacity = 10, per_minute = 20 }"),
        ("QUOTA__SUBSCRIPTION__CAPACITY", "30"),
        ("QUOTA__SUBSCRIPTION__PER_MINUTE", "40"),
        ("QUOTA__COMPUTE__VM__CAPACITY", "50"),
        ("QUOTA__COMPUTE__VM__PER_MINUTE", "60"),
    ];
    let quota = from_variables(&variables).unwrap().quota;
    assert_eq!((quota.replicas.unwrap().get(), quota.compute.vm), (3, Rate::new(50, 60)));
    assert_eq!((quota.principal, quota.subscription), (Some(Rate::new(10, 20)), Some(Rate::new(30, 40))));

    let half = from_variables(&[variables[4], ("TTL", "1m")]).unwrap_err();
    assert_eq!(half, "ARMCACHE_QUOTA__COMPUTE__VM__CAPACITY: missing field `per_minute`");
    let zero = from_variables(&[variables[4], (variables[5].0, "0")]).unwrap_err();
    assert!(zero.starts_with("ARMCACHE_QUOTA__COMPUTE__VM__PER_MINUTE: invalid value"), "{zero}");
}

#[test]
fn near_miss_of_a_variable_is_refused_with_its_spelling() {
    for (given, meant) in [
        ("TTL_COMPUTE", "TTL__COMPUTE"),
        ("LOG_LEVEL", "LOG__LEVEL"),
        ("REDIS_URL", "REDIS"),
        ("UPSTREAM_CA_FILE", "UPSTREAM_CA"),
        ("QUOTA_COMPUTE_VM_LIST_CAPACITY", "QUOTA__COMPUTE__VM_LIST__CAPACITY"),
        ("CACHE_SIZE", "CACHE__<KEY>"),
    ] {
        let message = from_variables(&[(given, "1")]).unwrap_err();
        assert_eq!(message, format!("ARMCACHE_{given}: is not a setting; did you mean ARMCACHE_{meant}?"));
    }
}

#[test]
fn variables_of_kubernetes_and_of_other_commands_change_nothing() {
    let names = "PORT PORT_8443_TCP_ADDR SERVICE_HOST REDIS_PORT REDIS_PORT_6379_TCP REDIS_SERVICE_HOST \
                 CONFIG TOKEN RECORDINGS SEED SEEDS";
    let variables: Vec<_> = names.split(' ').map(|name| (name, "1")).collect();
    assert_eq!(from_variables(&variables).unwrap(), Config::default());
}
