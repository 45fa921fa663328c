//! What is particular to MySQL and MariaDB, and the tests' own way into them.

mod connecting;
mod lasting;
mod scripts;
mod values;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Row, Value};

pub const SLEEPERS: &str =
    "SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep' AND db = DATABASE()";
pub const ENDLESS_ROWS: &str = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 999) \
                                SELECT a.n FROM c a STRAIGHT_JOIN c b STRAIGHT_JOIN c d";

pub fn server_url() -> url::Url {
    std::env::var("PHASELINE_TEST_MYSQL_URL").expect("tests/run sets PHASELINE_TEST_MYSQL_URL").parse().unwrap()
}

/// It reads standard SQL, as the other databases do.
pub async fn client(url: &url::Url) -> Conn {
    let options = OptsBuilder::from_opts(Opts::from_url(url.as_str()).unwrap()).prefer_socket(false);
    let mut client = Conn::new(options).await.unwrap();
    let settings = "SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,STRICT_ALL_TABLES', time_zone = '+00:00' \
                    /*!80000 , cte_max_recursion_depth = 1000000 */ /*M! , max_recursive_iterations = 1000000 */";
    client.query_drop(settings).await.unwrap();
    client
}

pub async fn rows(client: &mut Conn, sql: &str) -> Vec<Vec<String>> {
    let text = |value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => "NULL".into(),
    };
    let (mut results, mut rows) = (client.query_iter(sql).await.expect(sql), Vec::<Row>::new());
    while results.columns().is_some() {
        while let Some(row) = results.next().await.expect(sql) {
            rows.push(row);
        }
    }
    results.next().await.expect(sql);
    rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect()
}

/// Drops a test's database, and the users named after it.
pub async fn clean(name: &str) {
    let mut server = client(&server_url()).await;
    for id in rows(&mut server, &format!("SELECT id FROM information_schema.processlist WHERE db = '{name}'")).await {
        // It may have gone by itself.
        let _ = server.query_drop(format!("KILL {}", id[0])).await;
    }
    rows(&mut server, &format!("DROP DATABASE {name}")).await;
    for user in rows(&mut server, &format!("SELECT user FROM mysql.user WHERE user LIKE '{name}%'")).await {
        rows(&mut server, &format!("DROP USER {}", user[0])).await;
    }
}
