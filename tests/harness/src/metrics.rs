//! Reads Prometheus's text format.

/// The sum of the series of `armcache_{name}` that have all of `labels`.
pub fn metric(exposition: &str, name: &str, labels: &[(&str, &str)]) -> f64 {
    let name = format!("armcache_{name}");
    exposition
        .lines()
        .filter_map(|line| line.strip_prefix(&name).filter(|rest| rest.starts_with(['{', ' '])))
        .filter(|rest| labels.iter().all(|(label, value)| rest.contains(&format!("{label}=\"{value}\""))))
        .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}
