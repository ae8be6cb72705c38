//! The field names that the proxy acts on, recognised once so that later look-ups compare a byte.

macro_rules! names {
    ($($variant:ident = $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Name {
            Other,
            /// Any other `X-Forwarded-*`, and the spellings with underscores that CGI-style
            /// servers read as a forwarding field.
            OtherForwarding,
            $($variant,)*
        }

        impl Name {
            /// Recognises a valid field name in any letter case.
            #[inline]
            pub fn of(name: &[u8]) -> Self {
                $(if name.len() == $text.len() && same_name(name, $text.as_bytes()) {
                    return Self::$variant;
                })*
                if resembles_forwarding(name) { Self::OtherForwarding } else { Self::Other }
            }

            /// The customary spelling; empty for the two catch-alls.
            #[inline]
            pub const fn as_str(self) -> &'static str {
                match self {
                    Self::Other | Self::OtherForwarding => "",
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

names! {
    Authorization = "Authorization",
    Connection = "Connection",
    ContentLength = "Content-Length",
    ContentType = "Content-Type",
    Cookie = "Cookie",
    Date = "Date",
    Expect = "Expect",
    Forwarded = "Forwarded",
    GrpcStatus = "grpc-status",
    GrpcTimeout = "grpc-timeout",
    Host = "Host",
    Http2Settings = "HTTP2-Settings",
    KeepAlive = "Keep-Alive",
    MaxForwards = "Max-Forwards",
    ProxyAuthenticate = "Proxy-Authenticate",
    ProxyAuthorization = "Proxy-Authorization",
    ProxyConnection = "Proxy-Connection",
    ProxyStatus = "Proxy-Status",
    Referer = "Referer",
    RetryAfter = "Retry-After",
    SetCookie = "Set-Cookie",
    Te = "TE",
    Traceparent = "traceparent",
    TransferEncoding = "Transfer-Encoding",
    Upgrade = "Upgrade",
    UserAgent = "User-Agent",
    XCriticality = "X-Criticality",
    XForwardedFor = "X-Forwarded-For",
    XForwardedHost = "X-Forwarded-Host",
    XForwardedProto = "X-Forwarded-Proto",
    XRealIp = "X-Real-IP",
    XRequestId = "X-Request-Id",
    XRequestTimeoutMs = "X-Request-Timeout-Ms",
}

impl Name {
    /// Fields that describe one connection, and never cross the proxy.
    pub const HOP_BY_HOP: &[Self] = &[
        Self::Connection,
        Self::Http2Settings,
        Self::KeepAlive,
        Self::ProxyAuthenticate,
        Self::ProxyAuthorization,
        Self::ProxyConnection,
        Self::Te,
        Self::TransferEncoding,
    ];

    /// Fields that count only when a trusted proxy sent them.
    pub const FORWARDING: &[Self] = &[
        Self::Forwarded,
        Self::OtherForwarding,
        Self::XCriticality,
        Self::XForwardedFor,
        Self::XForwardedHost,
        Self::XForwardedProto,
        Self::XRealIp,
    ];

    #[inline]
    pub(super) const fn bit(self) -> u64 {
        1 << self as u8
    }
}

/// Ignoring bit 5 folds letter case, and maps no other token character onto a letter, digit or
/// hyphen. Having no early exit lets the compiler compare whole words.
#[inline(always)]
fn same_name(name: &[u8], known: &[u8]) -> bool {
    name.iter().zip(known).fold(0, |differ, (a, b)| differ | (a ^ b)) & !0x20 == 0
}

#[inline]
fn resembles_forwarding(name: &[u8]) -> bool {
    let [b'x' | b'X', b'-' | b'_', rest @ ..] = name else { return false };
    let folded = || rest.iter().map(|&b| if b == b'_' { b'-' } else { b.to_ascii_lowercase() });
    folded().take(10).eq(*b"forwarded-") || folded().eq(*b"real-ip") || folded().eq(*b"criticality")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_recognised_in_any_case() {
        assert_eq!(Name::of(b"content-LENGTH"), Name::ContentLength);
        assert_eq!(Name::of(b"http2-settings"), Name::Http2Settings);
        assert_eq!(Name::of(b"content_length"), Name::Other);
        assert_eq!(Name::of(b"Content-Lengths"), Name::Other);
    }

    #[test]
    fn lookalikes_of_forwarding_fields_are_recognised() {
        for name in ["X_Forwarded_For", "x-forwarded-port", "X-Real_IP", "x_criticality"] {
            assert_eq!(Name::of(name.as_bytes()), Name::OtherForwarding, "{name}");
        }
        assert_eq!(Name::of(b"X-Forwarded"), Name::Other);
    }
}
