//! Connection URLs. Each is understood, with its options: it gets as far as a port that refuses it.

use super::desk::Desk;
use super::page::Page;
use crate::blackbox::certificates::Certificates;
use crate::harness::ClosedPort;

/// `hosts` and `authority` are as the URL shows them.
fn reaches_its_port(url: &str, hosts: &str, authority: &str) {
    let (mut desk, port, certificates) = (Desk::with(&[]), ClosedPort::new(), Certificates::new());
    let start = &url[url.find("://").unwrap() + 3..url.find(hosts).unwrap() + hosts.len()];
    desk.swap(start, &start.replace(hosts, &port.address()));
    desk.swap(authority, &certificates.path("ca.pem"));
    desk.set("PHASELINE_CONNECTION_DB", &desk.localised(url.trim()));
    desk.job(&["pre: [{connection: db, sql: SELECT 1, retries: 0}]"], "").exits(1).says("Connection refused");
}

pub fn postgresql(page: &mut Page) {
    reaches_its_port(&page.take("postgres://"), "host1:5432,host2:5432", "/etc/ssl/ca.pem");
}

pub fn mysql(page: &mut Page) {
    reaches_its_port(&page.take("mysql://"), "host:3306", "/etc/ssl/ca.pem");
}

pub fn sql_server(page: &mut Page) {
    reaches_its_port(&page.take("sqlserver://"), "db.example.com:1433", "/etc/ssl/company-ca.pem");
}

pub fn redshift(page: &mut Page) {
    let (mut desk, port) = (Desk::with(&[]), ClosedPort::new());
    let login = "etl:${env.DW_PASSWORD}@";
    desk.swap(&format!("{login}example.abc123.eu-west-1.redshift.amazonaws.com"), &[login, &port.address()].concat());
    desk.set("DW_PASSWORD", "p@ss/w");
    let job = [&page.take("redshift://etl"), "pre: [{connection: dw, sql: SELECT 1, retries: 0}]"];
    desk.job(&job, "").exits(1).says("Connection refused");
}
