//! What a refused certificate or a failed handshake means, in an operator's words.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};
use tokio_rustls::rustls::CertificateError::{self, *};
use tokio_rustls::rustls::pki_types::UnixTime;
use tokio_rustls::rustls::{AlertDescription as Alert, Error};

const UNTRUSTED: &str = "is not from a trusted CA";
const UNFIT: &str = "is not for both server and client use";

fn flaw(problem: &CertificateError) -> String {
    match problem {
        Expired | ExpiredContext { .. } => "has expired".into(),
        NotValidYet | NotValidYetContext { .. } => "is not valid yet".into(),
        UnknownIssuer | BadSignature => UNTRUSTED.into(),
        InvalidPurpose | InvalidPurposeContext { .. } => UNFIT.into(),
        NotValidForNameContext { expected, presented } => {
            let has_wildcard = presented.iter().any(|name| name.contains('*'));
            let hint = if has_wildcard { " (a wildcard does not count)" } else { "" };
            format!("is not for the name {:?}{hint}", expected.to_str())
        }
        other => format!("is not valid: {other}"),
    }
}

/// Words what is wrong with this node's own certificate, which was checked against the file `ca`.
pub(super) fn own_flaw(error: &Error, ca: &Path) -> String {
    let Error::InvalidCertificate(problem) = error else { return error.to_string() };
    let date = |time: &UnixTime| {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(time.as_secs());
        humantime::format_rfc3339_seconds(time)
    };
    let detail = match problem {
        ExpiredContext { not_after, .. } => format!(": it was valid until {}", date(not_after)),
        NotValidYetContext { not_before, .. } => format!(": it is valid from {}", date(not_before)),
        UnknownIssuer | BadSignature => format!(": none in {} issued it", ca.display()),
        _ => String::new(),
    };
    format!("the certificate {}{detail}", flaw(problem))
}

/// Words a failure of TLS for the log. One cause always gives the same words, so that it is logged
/// once: those of rustls hold the time, and whatever a stranger sent.
pub(crate) fn explained(error: io::Error) -> io::Error {
    let Some(cause) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else {
        return error;
    };
    let ours = |problem: &str| format!("it refused this end's certificate, which {problem}");
    let problem = match cause {
        Error::InvalidCertificate(problem) => format!("its certificate {}", flaw(problem)),
        Error::NoCertificatesPresented => "it showed no certificate".into(),
        Error::AlertReceived(alert) => match alert {
            Alert::CertificateExpired => ours("has expired or is not valid yet"),
            Alert::UnknownCA | Alert::DecryptError => ours(UNTRUSTED),
            Alert::UnsupportedCertificate => ours(UNFIT),
            Alert::BadCertificate => ours("is malformed or not for the cluster's name"),
            other => format!("it ended the TLS handshake with {other:?}"),
        },
        Error::InvalidMessage(_) | Error::InappropriateMessage { .. } => {
            "it does not speak TLS, which this end requires".into()
        }
        other => format!("TLS failed: {other}"),
    };
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
