//! What the console's answers must hold that no page shows: cookies, headers, redirects and refusals.

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::redirect::Policy;

use crate::harness::{Cluster, PATIENCE};

struct Visitor {
    origin: String,
    client: Client,
    cookie: String,
    csrf: String,
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

impl Visitor {
    /// Has opened the page to sign in.
    fn arrives(origin: &str) -> Self {
        let client = Client::builder().no_proxy().redirect(Policy::none()).timeout(PATIENCE).build().unwrap();
        let mut visitor = Self { origin: origin.into(), client, cookie: String::new(), csrf: String::new() };
        let page = visitor.get("/sign-in");
        visitor.keep_cookie(&page);
        visitor.keep_csrf(page);
        visitor
    }

    fn signed_in(origin: &str, token: &str) -> Self {
        let mut visitor = Self::arrives(origin);
        visitor.keep_cookie(&visitor.post("/sign-in", &[("token", token)]).send().unwrap());
        visitor.keep_csrf(visitor.get("/jobs"));
        visitor
    }

    fn keep_cookie(&mut self, response: &Response) {
        self.cookie = header(response, "set-cookie").split(';').next().unwrap().into();
    }

    fn keep_csrf(&mut self, page: Response) {
        let page = page.text().unwrap();
        self.csrf = page.split_once(r#"name="csrf" value=""#).unwrap().1.split('"').next().unwrap().into();
    }

    fn get(&self, path: &str) -> Response {
        self.client.get(format!("{}{path}", self.origin)).header("cookie", &self.cookie).send().unwrap()
    }

    fn post_with(&self, csrf: &str, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(fields).append_pair("csrf", csrf);
        let request = self.client.post(format!("{}{path}", self.origin)).header("cookie", &self.cookie);
        request.header("content-type", "application/x-www-form-urlencoded").body(form.finish())
    }

    fn post(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        self.post_with(&self.csrf, path, fields)
    }
}

/// As someone who has signed in with `token` is sent it.
pub fn page(origin: &str, token: &str, path: &str) -> String {
    Visitor::signed_in(origin, token).get(path).text().unwrap()
}

pub fn check(cluster: &Cluster, origin: &str) {
    let token = cluster.token("ada", "admin");
    let admin = Visitor::signed_in(origin, &token);
    cookies_are_guarded(origin, &token);
    signing_in_leads_only_to_local_paths(origin, &token);
    every_answer_is_protected(&admin, &token);
    forged_forms_change_nothing(cluster, &admin, &Visitor::signed_in(origin, &token));

    let asked = admin.post("/flows/1/scripts/1/delete", &[("ask", "true")]).send().unwrap();
    assert!(asked.text().unwrap().contains("Delete script_1?"));
    cluster.phaseline(&["script", "show", "1"]).exits(0);

    cluster.phaseline(&["token", "revoke", "ada"]).exits(0);
    for answer in [admin.get("/flows"), admin.post("/flows/1", &[]).send().unwrap()] {
        assert!(header(&answer, "location").starts_with("/sign-in"), "{answer:?}");
    }
    let refused = Visitor::arrives(origin).post("/sign-in", &[("token", &token)]).send().unwrap();
    assert_eq!((refused.status().as_u16(), header(&refused, "set-cookie")), (403, ""));
    assert!(!refused.text().unwrap().contains(&token));
}

fn cookies_are_guarded(origin: &str, token: &str) {
    let visitor = Visitor::arrives(origin);
    let answer = visitor.post("/sign-in", &[("token", token)]).send().unwrap();
    assert!(header(&answer, "set-cookie").ends_with("; Path=/; HttpOnly; SameSite=Lax"), "{answer:?}");

    let proxied = visitor.client.get(format!("{origin}/sign-in")).header("x-forwarded-proto", "https").send().unwrap();
    let cookie = header(&proxied, "set-cookie");
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("; Secure"), "{cookie}");

    let unasked = visitor.post_with("", "/sign-in", &[("token", token)]).send().unwrap();
    assert_eq!((unasked.status().as_u16(), header(&unasked, "set-cookie")), (403, ""));
    assert_eq!(header(&visitor.get("/flows/1?a=b"), "location"), "/sign-in?next=%2Fflows%2F1%3Fa%3Db");
}

fn signing_in_leads_only_to_local_paths(origin: &str, token: &str) {
    let visitor = Visitor::arrives(origin);
    let lands = |next| {
        let answer = visitor.post("/sign-in", &[("token", token), ("next", next)]).send().unwrap();
        header(&answer, "location").to_owned()
    };
    assert_eq!(lands("/flows/1?a=b"), "/flows/1?a=b");
    for next in ["", "//other.invalid", "/\\other.invalid", "/\t/other.invalid", "https://other.invalid", "/a\r\nb: c"]
    {
        assert_eq!(lands(next), "/jobs", "{next:?}");
    }
}

fn every_answer_is_protected(admin: &Visitor, token: &str) {
    for (status, paths) in [
        (200, &["/sign-in", "/jobs", "/flows", "/flows/1", "/flows/1/file", "/connections", "/workers"][..]),
        (400, &["/flows/one", "/flows/1/file?version=-1", "/flows?page=%00", "/jobs?state=odd"]),
        (404, &["/nowhere", "/flows/999", "/flows/1/file?version=999", "/flows/1/scripts/999"]),
        (405, &["/sign-out", "/flows/1/schedule", "/flows/1/scripts/1/delete"]),
    ] {
        for path in paths {
            let answer = admin.get(path);
            let policy = header(&answer, "content-security-policy");
            assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{path}");
            assert!(!policy.contains("unsafe"), "{policy}");
            let found = ["content-type", "cache-control", "x-content-type-options"].map(|name| header(&answer, name));
            assert_eq!(found, ["text/html; charset=utf-8", "no-store", "nosniff"], "{path}");
            assert_eq!(answer.status(), status, "{path}");
            assert!(!answer.text().unwrap().contains(token), "{path}");
        }
    }
}

fn forged_forms_change_nothing(cluster: &Cluster, admin: &Visitor, other_session: &Visitor) {
    let changes = || cluster.state.sql("SELECT count(*) FROM audit");
    let (before, job) = (changes(), cluster.state.sql("SELECT max(subject) FROM audit WHERE action = 'job.submit'"));
    let fields = [("paused", "true"), ("name", "warehouse"), ("sql", "SELECT 1"), ("base", "")];
    let fields = [&fields[..], &[("connection", "1"), ("phase", "1"), ("runs_on", "0")]].concat();
    let of_flow =
        ["", "/schedule", "/scripts/new", "/scripts/1", "/scripts/1/delete"].map(|it| format!("/flows/1{it}"));
    let of_job = ["cancel", "rerun"].map(|action| format!("/jobs/{job}/{action}"));
    for path in of_flow.iter().chain(&of_job).map(String::as_str).chain(["/connections", "/sign-out"]) {
        for forged in [
            admin.post_with("", path, &fields),
            admin.post_with(&other_session.csrf, path, &fields),
            admin.post(path, &fields).header("origin", "http://other.invalid"),
            admin.post(path, &fields).header("origin", "null"),
            admin.post(path, &fields).header("sec-fetch-site", "same-site"),
        ] {
            assert_eq!(forged.send().unwrap().status(), 403, "{path}");
        }
    }
    assert_eq!(changes(), before);

    let honest = admin.post("/flows/1/scripts/new", &fields).header("origin", &admin.origin).send().unwrap();
    assert_eq!(header(&honest, "location"), "/flows/1");
    assert_ne!(changes(), before);
}
