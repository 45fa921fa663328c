//! What lies between the stores' clients and the network: time limits, plain refusals, and S3's conditional swap.

use std::io;
use std::time::Duration;

use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{ClientOptions, PutMode, UpdateVersion};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The longest silence. A download may take any time as long as it moves.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// Sending a part counts as silence, and so does the store's joining of the parts.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const SMALL_BODY_BYTES: usize = 256 << 10;
/// Answered with 400, and yet worth another try.
const PASSING_CODES: [&str; 3] = ["RequestTimeout", "IncompleteBody", "InvalidBlockList"];

tokio::task_local! {
    /// The library completes a multipart upload unconditionally, though S3 takes a condition there too.
    pub static CONDITION: PutMode;
}

#[derive(Debug)]
pub struct Connector {
    pub is_s3: bool,
}

#[derive(Debug)]
struct Service {
    is_s3: bool,
    quick: HttpClient,
    patient: HttpClient,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options = options.clone().with_timeout_disabled().with_connect_timeout(CONNECT_TIMEOUT);
        let client = |silence| ReqwestConnector::default().connect(&options.clone().with_read_timeout(silence));
        let (quick, patient) = (client(READ_TIMEOUT)?, client(UPLOAD_TIMEOUT)?);
        Ok(HttpClient::new(Service { is_s3: self.is_s3, quick, patient }))
    }
}

#[tonic::async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let completes = request.method() == "POST" && query.starts_with("uploadId=");
        if completes && self.is_s3 {
            add_condition(&mut request)?;
        }
        let is_slow = completes || request.body().content_length() > SMALL_BODY_BYTES;
        let response = if is_slow { &self.patient } else { &self.quick }.execute(request).await;
        // The library would wait as long again for each of its retries; the step has retries of its own.
        let response = response.map_err(|error| match error.kind() {
            HttpErrorKind::Timeout => HttpError::new(HttpErrorKind::Unknown, io::Error::from(io::ErrorKind::TimedOut)),
            _ => error,
        })?;
        match response.status().as_u16() {
            301 | 400 | 401 | 403 | 404 | 501 => refusal(response).await,
            _ => Ok(response),
        }
    }
}

fn add_condition(request: &mut HttpRequest) -> Result<(), HttpError> {
    let (name, value) = match CONDITION.try_get() {
        Ok(PutMode::Create) => ("if-none-match", "*".to_owned()),
        Ok(PutMode::Update(UpdateVersion { e_tag: Some(tag), .. })) => ("if-match", tag),
        _ => return Ok(()),
    };
    let value = value.try_into().map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
    request.headers_mut().insert(name, value);
    Ok(())
}

/// Of the answer only its code is kept, since the rest may repeat the request with its token.
async fn refusal(response: HttpResponse) -> Result<HttpResponse, HttpError> {
    let (head, body) = response.into_parts();
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let body = body.bytes().await?;
    let body = String::from_utf8_lossy(&body);
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
    let code = code.or(header("x-ms-error-code")).unwrap_or_default();
    let problem = match (head.status.as_u16(), header("x-amz-bucket-region")) {
        _ if matches!(code, "NoSuchBucket" | "ContainerNotFound") => "there is no such bucket or container".into(),
        (status, _) if status == 404 || PASSING_CODES.contains(&code) => {
            let code = code.to_owned();
            return Ok(HttpResponse::from_parts(head, code.into()));
        }
        (301 | 400, Some(region)) => format!("the store refused the request; the bucket lies in region={region}"),
        (401 | 403, _) => "the store denied access; check the credentials and their rights".into(),
        (501, _) => "the store lacks a feature; try conditional_writes=false in its URL".into(),
        _ => "the store refused the request; check the credentials, `region` and `endpoint`".to_owned(),
    };
    let answer = format!("{} {code}", head.status.as_u16());
    let refused = io::Error::new(io::ErrorKind::InvalidInput, format!("{problem} ({})", answer.trim_end()));
    Err(HttpError::new(HttpErrorKind::Unknown, refused))
}
