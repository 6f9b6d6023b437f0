//! One URL's request and response, through redirects and retries.

use std::fmt::{Display, Write};

use percent_encoding::percent_decode_str;
use revquic_h3::{Field, Headers};
use smallvec::SmallVec;
use url::{Position, Url};

use super::context::Context;
use super::output::Output;
use super::plan::{Job, require_https, shown};
use super::resolve::Origin;
use super::{headers, input, names};
use crate::body::Body;
use crate::failure::{Exit, Failure};
use crate::text::{decimal, printable};

/// How often a request that the server did not process is sent again.
const MAX_RETRIES: u32 = 3;

pub(super) struct Transfer<'a> {
    job: &'a Job,
    url: Url,
    pub origin: Origin,
    method: &'a str,
    pub body: Option<Body>,
    output: Output,
    resume_at: u64,
    redirects: u32,
    retries: u32,
    /// Headers for `-i` that wait for the output to be opened.
    shown_headers: String,
    /// The request went out in 0-RTT.
    pub early: bool,
    response: Option<Response>,
}

struct Response {
    status: u16,
    expected: Option<u64>,
    received: u64,
}

/// What to do after a response's headers.
pub(super) enum Next {
    ReadBody,
    SendAgain,
    /// The file to be continued is already whole.
    Nothing,
}

impl<'a> Transfer<'a> {
    pub(super) fn new(job: &'a Job, cx: &mut Context<'a>) -> Self {
        Self {
            job,
            url: job.url.clone(),
            origin: job.origin.clone(),
            method: &job.method,
            body: cx.plan.data.clone(),
            output: Output::new(&job.destination, &mut cx.stdout),
            resume_at: 0,
            redirects: 0,
            retries: 0,
            shown_headers: String::new(),
            early: false,
            response: None,
        }
    }

    /// Looks at the local files that the request depends on.
    pub(super) fn prepare(&mut self, cx: &mut Context<'a>) -> Result<(), Failure> {
        if let Some(path) = &self.job.upload {
            self.body = Some(input::upload(path, &cx.net)?);
        }
        if let Some(resume) = cx.args.output.continue_at {
            self.resume_at = self.output.resume_offset(resume)?;
        }
        cx.report
            .expect(self.body.as_ref().and_then(Body::len).unwrap_or(0));
        Ok(())
    }

    pub(super) fn failure(&self, exit: Exit, why: impl Display) -> Failure {
        exit.because(format!("{}: {why}", shown(&self.url)))
    }

    /// The failure for a response that will never end.
    pub(super) fn interrupted(&self, exit: Exit, why: impl Display) -> Failure {
        let Some(Response {
            received, expected, ..
        }) = self.response
        else {
            return self.failure(exit, format_args!("no response: {why}"));
        };
        let total = expected
            .map(|expected| format!(" of {expected}"))
            .unwrap_or_default();
        let exit = if exit == Exit::Timeout {
            exit
        } else {
            Exit::Partial
        };
        self.failure(
            exit,
            format_args!("cut off after {received}{total} bytes: {why}"),
        )
    }

    pub(super) fn status(&self) -> Option<u16> {
        self.response.as_ref().map(|response| response.status)
    }

    /// Calls `send` with the request's header section.
    pub(super) fn with_fields<T>(
        &self,
        cx: &Context<'_>,
        send: impl FnOnce(&[Field<'_>]) -> T,
    ) -> T {
        let at_home = self.origin == self.job.origin;
        let body_dropped = self.body.is_none() && self.method != self.job.method;
        let given = || {
            let allowed = cx
                .plan
                .headers
                .iter()
                .filter(move |header| at_home || !header.is_private());
            allowed.filter(move |header| !(body_dropped && header.name.starts_with("content-")))
        };
        let host = given()
            .find(|header| header.name == "host")
            .and_then(|header| header.value.as_deref());
        let target = cx
            .args
            .request
            .request_target
            .as_deref()
            .filter(|_| self.redirects == 0);
        let user = &self.url[Position::BeforeUsername..Position::AfterPassword];
        let own = [
            (
                "authorization",
                (!user.is_empty())
                    .then(|| headers::basic(&percent_decode_str(user).collect::<Vec<_>>())),
            ),
            (
                "content-length",
                self.body
                    .as_ref()
                    .and_then(Body::len)
                    .map(|len| len.to_string()),
            ),
            (
                "range",
                (self.resume_at > 0).then(|| format!("bytes={}-", self.resume_at)),
            ),
        ];

        let mut fields = SmallVec::<[Field<'_>; 16]>::new();
        fields.push(Field::new(":method", self.method));
        fields.push(Field::new(":scheme", "https"));
        fields.push(Field::new(
            ":authority",
            host.unwrap_or(self.url[Position::BeforeHost..Position::AfterPort].as_bytes()),
        ));
        fields.push(Field::new(
            ":path",
            target.unwrap_or(&self.url[Position::BeforePath..Position::AfterQuery]),
        ));
        for header in given().filter(|header| header.name != "host") {
            fields.extend(
                header
                    .value
                    .iter()
                    .map(|value| Field::new(&header.name, value)),
            );
        }
        for (name, value) in own
            .iter()
            .filter(|(name, _)| given().all(|header| header.name != *name))
        {
            fields.extend(value.iter().map(|value| Field::new(*name, value)));
        }
        send(&fields)
    }

    pub(super) fn on_response(
        &mut self,
        headers: &Headers,
        cx: &mut Context<'a>,
    ) -> Result<Next, Failure> {
        let (status, args) = (headers.status().unwrap_or_default(), cx.args);
        if status == 425 && self.early {
            return self.rewind(cx).map(|()| Next::SendAgain);
        }
        if args.output.include || args.request.head {
            self.shown_headers += &header_text(headers);
        }
        if args.request.location
            && matches!(status, 301 | 302 | 303 | 307 | 308)
            && let Some(location) = headers.get("location")
        {
            return self
                .redirect(status, location, cx)
                .map(|()| Next::SendAgain);
        }
        // A later `-C` would take a saved error page for the start of the file.
        let is_other_page = matches!(status, 300..=303 | 305..);
        let mut rest = None;
        if self.resume_at > 0 || (args.output.continue_at.is_some() && is_other_page) {
            match self.rest_of_file(status, headers)? {
                0 => return Ok(Next::Nothing),
                len => rest = Some(len),
            }
        }
        if status >= 400 && args.output.fail {
            return Err(self.failure(Exit::Status, format_args!("the server answered {status}")));
        }
        if args.output.remote_header_name {
            self.output.take_name_from_server(
                headers
                    .get("content-disposition")
                    .and_then(names::from_disposition),
            );
        }
        if status != 304 || !self.shown_headers.is_empty() {
            self.output.open(self.resume_at)?;
        }
        if let Some(path) = self.output.path().filter(|_| is_other_page) {
            let (url, path) = (shown(&self.url), path.display());
            let advice = if status < 400 {
                "-L follows redirects"
            } else {
                "-f fails instead"
            };
            cx.report.warn(format_args!(
                "{url}: the server answered {status}; saving that answer to {path} ({advice})"
            ));
        }
        self.output
            .write(self.shown_headers.as_bytes(), true, &mut cx.stdout)?;
        let expected = if self.method == "HEAD" || matches!(status, 204 | 304) {
            Some(0)
        } else {
            rest.or(headers.content_length())
        };
        match expected {
            Some(len) => cx.report.expect(len),
            None => cx.report.unbounded += 1,
        }
        self.response = Some(Response {
            status,
            expected,
            received: 0,
        });
        Ok(Next::ReadBody)
    }

    /// HTTP/3 holds a body to its Content-Length, but not to its Content-Range.
    pub(super) fn check_length(&self) -> Result<(), Failure> {
        match self.response {
            Some(Response {
                status: 206,
                expected: Some(len),
                received,
            }) if len != received => {
                Err(self.interrupted(Exit::Partial, "the body does not match its range"))
            }
            _ => Ok(()),
        }
    }

    /// How many bytes of the file are missing, if the response carries just those.
    fn rest_of_file(&self, status: u16, headers: &Headers) -> Result<u64, Failure> {
        let range = || {
            str::from_utf8(headers.get("content-range")?)
                .ok()?
                .strip_prefix("bytes ")?
                .split_once('/')
        };
        let (span, total) = range().map_or(("", None), |(span, total)| (span, decimal(total)));
        let span = span
            .split_once('-')
            .and_then(|(first, last)| Some((decimal(first)?, decimal(last)?)));
        let cannot = |why: &str| {
            Err(self.failure(
                Exit::Range,
                format_args!("cannot continue at byte {}: {why}", self.resume_at),
            ))
        };
        match (status, span) {
            (206, Some(_)) if total.is_none() => cannot("the server does not tell the file's size"),
            (206, Some((first, last)))
                if first == self.resume_at && first <= last && last.checked_add(1) == total =>
            {
                Ok(last - first + 1)
            }
            (206, _) => cannot("the server sent another range"),
            (416, _) if total == Some(self.resume_at) => Ok(0),
            (416, _) => cannot("the server's file is shorter than that"),
            (200, _) if headers.content_length() == Some(self.resume_at) => Ok(0),
            (200, _) => cannot("the server does not serve ranges"),
            (400.., _) => {
                Err(self.failure(Exit::Status, format_args!("the server answered {status}")))
            }
            _ => cannot(&format!("the server answered {status}")),
        }
    }

    fn redirect(
        &mut self,
        status: u16,
        location: &[u8],
        cx: &mut Context<'a>,
    ) -> Result<(), Failure> {
        if self.redirects == cx.args.request.max_redirs {
            return Err(self.failure(
                Exit::Redirects,
                format_args!("still redirected after {} redirects", self.redirects),
            ));
        }
        let location = String::from_utf8_lossy(location);
        let url = self.url.join(&location);
        let url = require_https(url.map_err(|error| {
            self.failure(
                Exit::Url,
                format_args!("bad redirect to \"{location}\": {error}"),
            )
        })?)?;
        // RFC 9110 section 15.4.
        if (status == 303 && self.method != "HEAD") || (status < 303 && self.method == "POST") {
            (self.method, self.body) = ("GET", None);
        }
        self.rewind(cx)?;
        cx.report
            .detail(format_args!("* following the redirect to {}", shown(&url)));
        (self.origin, self.url) = (Origin::of(&url), url);
        self.redirects += 1;
        Ok(())
    }

    /// Gets ready to send a request again that the server says it did not process.
    pub(super) fn retry(&mut self, why: impl Display, cx: &mut Context<'a>) -> Result<(), Failure> {
        self.retries += 1;
        if self.retries > MAX_RETRIES || self.response.is_some() {
            return Err(self.interrupted(Exit::Http3, why));
        }
        self.rewind(cx)
    }

    fn rewind(&mut self, cx: &mut Context<'a>) -> Result<(), Failure> {
        let Some(body) = &mut self.body else {
            return Ok(());
        };
        cx.report.expect(body.sent());
        if body.rewind() {
            return Ok(());
        }
        Err(self.failure(
            Exit::Rewind,
            "the upload has to be sent again, but it came from a pipe",
        ))
    }

    /// Returns how much was taken; see [`Output::write`].
    pub(super) fn on_body(
        &mut self,
        bytes: &[u8],
        all: bool,
        stdout: &mut super::stdout::Stdout,
    ) -> Result<usize, Failure> {
        let taken = self.output.write(bytes, all, stdout)?;
        if let Some(response) = &mut self.response {
            response.received += taken as u64;
        }
        Ok(taken)
    }

    /// Accounts for the transfer, and gives up its place in standard output.
    pub(super) fn end(self, succeeded: bool, cx: &mut Context<'a>) {
        if let Some(Response {
            expected, received, ..
        }) = self.response
        {
            cx.stats.body_bytes += received;
            cx.report.expected =
                (cx.report.expected.saturating_add(received)).saturating_sub(expected.unwrap_or(0));
            cx.report.unbounded -= usize::from(expected.is_none());
        }
        *if succeeded {
            &mut cx.stats.completed
        } else {
            &mut cx.stats.failed
        } += 1;
        self.output.finish(&mut cx.stdout);
    }
}

/// A header section as curl shows it.
pub(super) fn header_text(headers: &Headers) -> String {
    let mut text = headers
        .status()
        .map(|status| format!("HTTP/3 {status}\r\n"))
        .unwrap_or_default();
    for field in headers.iter().filter(|field| !field.name.starts_with(b":")) {
        let _ = write!(
            text,
            "{}: {}\r\n",
            printable(field.name),
            printable(field.value)
        );
    }
    text + "\r\n"
}
