//! Where to connect, and how far to trust what answers.

use native_tls::{Certificate, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use std::error::Error;
use tokio_postgres::Config;

pub(super) struct Target {
    pub config: Config,
    pub tls: MakeTlsConnector,
}

/// The driver's words may quote a part of the password, as an option that it does not know.
fn unreadable(error: &tokio_postgres::Error) -> String {
    let cause = error
        .source()
        .map(ToString::to_string)
        .filter(|it| it.starts_with("invalid value for option"));
    let hint = "check its options, and percent-encode any `@`, `/`, `?` or `%` in its password";
    format!("the PostgreSQL URL cannot be read: {}", cause.as_deref().unwrap_or(hint))
}

impl Target {
    /// The driver knows neither `sslrootcert` nor the modes that verify, so those are taken out for it.
    pub fn parse(url: &str) -> Result<Self, String> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("a PostgreSQL URL must begin with `postgres://`".into());
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut options, mut mode, mut roots) = (Vec::new(), "", None);
        for option in query.split('&') {
            match option.split_once('=') {
                Some(("sslmode", verifying @ ("verify-ca" | "verify-full"))) => {
                    mode = verifying;
                    options.push("sslmode=require");
                }
                Some(("sslrootcert", path)) => roots = Some(path),
                _ => options.push(option),
            }
        }
        let mut config: Config =
            format!("{base}?{}", options.join("&")).parse().map_err(|it| unreadable(&it))?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("tasklane");
        }
        let mut tls = TlsConnector::builder();
        tls.danger_accept_invalid_certs(mode.is_empty() && roots.is_none());
        tls.danger_accept_invalid_hostnames(mode != "verify-full" && roots != Some("system"));
        if let Some(path) = roots.filter(|path| *path != "system") {
            let path = &*percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            let named =
                |error: &dyn Error| format!("`sslrootcert` cannot be used: {path}: {error}");
            let pem = std::fs::read(path).map_err(|error| named(&error))?;
            let certificates = Certificate::stack_from_pem(&pem).map_err(|error| named(&error))?;
            if certificates.is_empty() {
                return Err(format!(
                    "`sslrootcert` cannot be used: {path} has no certificate in PEM"
                ));
            }
            certificates
                .into_iter()
                .for_each(|certificate| _ = tls.add_root_certificate(certificate));
            tls.disable_built_in_roots(true);
        }
        Ok(Self {
            config,
            tls: MakeTlsConnector::new(tls.build().map_err(|error| error.to_string())?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio_postgres::config::SslMode;

    #[test]
    fn a_mode_that_verifies_requires_tls() {
        let target =
            Target::parse(" postgres://me@host/db?connect_timeout=3&sslmode=verify-full\r\n")
                .unwrap();
        assert_eq!(
            (target.config.get_ssl_mode(), target.config.get_dbname()),
            (SslMode::Require, Some("db"))
        );
    }

    #[test]
    fn no_error_has_the_password() {
        for url in [
            "postgres://me:secret@host:port/db",
            "postgres://me:a@b?secret=c@host/db",
            "me:secret@host",
        ] {
            let error = Target::parse(url).err().unwrap();
            assert!(error.contains("URL") && !error.contains("secret"), "{error}");
        }
    }
}
