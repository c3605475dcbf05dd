//! Explanations of the certificate and key errors that rustls only names.

/// Describes the error, with advice if it is a common one.
pub fn explain_tls(error: &rustls::Error) -> String {
    let text = error.to_string();
    let known = [
        (
            "UnsupportedCertVersion",
            "the certificate is X.509 version 1, and must be version 3; sign it again with an extension, \
             as with `openssl x509 -req -copy_extensions copy` for a request made with `-addext`",
        ),
        (
            "CaUsedAsEndEntity",
            "the certificate is marked as an authority's; make it with `-addext basicConstraints=CA:FALSE`",
        ),
        (
            "failed to parse private key",
            "the key must be RSA of 2,048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519",
        ),
    ];
    known.into_iter().find(|(name, _)| text.contains(name)).map_or(text, |(_, words)| words.into())
}
