//! The static table (RFC 9204 appendix A).

/// The best that the static table has for a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Found {
    Field(u8),
    Name(u8),
    Nothing,
}

/// Lists the table once and makes a `match` of it for each direction, which needs no hashing.
macro_rules! static_table {
    ($($name:literal: $($index:literal $value:literal),+;)*) => {
        #[inline]
        pub(super) fn get(index: u64) -> Option<(&'static [u8], &'static [u8])> {
            const TABLE: [(&[u8], &[u8]); 99] = {
                let mut table: [(&[u8], &[u8]); 99] = [(b"", b""); 99];
                $($(table[$index] = ($name, $value);)+)*
                table
            };
            TABLE.get(usize::try_from(index).ok()?).copied()
        }

        pub(super) fn find(name: &[u8], value: &[u8]) -> Found {
            match name {
                $($name => match value {
                    $($value => Found::Field($index),)+
                    _ => Found::Name([$($index),+][0]),
                },)*
                _ => Found::Nothing,
            }
        }
    };
}

static_table! {
    b":authority": 0 b"";
    b":path": 1 b"/";
    b"age": 2 b"0";
    b"content-disposition": 3 b"";
    b"content-length": 4 b"0";
    b"cookie": 5 b"";
    b"date": 6 b"";
    b"etag": 7 b"";
    b"if-modified-since": 8 b"";
    b"if-none-match": 9 b"";
    b"last-modified": 10 b"";
    b"link": 11 b"";
    b"location": 12 b"";
    b"referer": 13 b"";
    b"set-cookie": 14 b"";
    b":method": 15 b"CONNECT", 16 b"DELETE", 17 b"GET", 18 b"HEAD", 19 b"OPTIONS", 20 b"POST",
        21 b"PUT";
    b":scheme": 22 b"http", 23 b"https";
    b":status": 24 b"103", 25 b"200", 26 b"304", 27 b"404", 28 b"503", 63 b"100", 64 b"204",
        65 b"206", 66 b"302", 67 b"400", 68 b"403", 69 b"421", 70 b"425", 71 b"500";
    b"accept": 29 b"*/*", 30 b"application/dns-message";
    b"accept-encoding": 31 b"gzip, deflate, br";
    b"accept-ranges": 32 b"bytes";
    b"access-control-allow-headers": 33 b"cache-control", 34 b"content-type", 75 b"*";
    b"access-control-allow-origin": 35 b"*";
    b"cache-control": 36 b"max-age=0", 37 b"max-age=2592000", 38 b"max-age=604800", 39 b"no-cache",
        40 b"no-store", 41 b"public, max-age=31536000";
    b"content-encoding": 42 b"br", 43 b"gzip";
    b"content-type": 44 b"application/dns-message", 45 b"application/javascript",
        46 b"application/json", 47 b"application/x-www-form-urlencoded", 48 b"image/gif",
        49 b"image/jpeg", 50 b"image/png", 51 b"text/css", 52 b"text/html; charset=utf-8",
        53 b"text/plain", 54 b"text/plain;charset=utf-8";
    b"range": 55 b"bytes=0-";
    b"strict-transport-security": 56 b"max-age=31536000", 57 b"max-age=31536000; includesubdomains",
        58 b"max-age=31536000; includesubdomains; preload";
    b"vary": 59 b"accept-encoding", 60 b"origin";
    b"x-content-type-options": 61 b"nosniff";
    b"x-xss-protection": 62 b"1; mode=block";
    b"accept-language": 72 b"";
    b"access-control-allow-credentials": 73 b"FALSE", 74 b"TRUE";
    b"access-control-allow-methods": 76 b"get", 77 b"get, post, options", 78 b"options";
    b"access-control-expose-headers": 79 b"content-length";
    b"access-control-request-headers": 80 b"content-type";
    b"access-control-request-method": 81 b"get", 82 b"post";
    b"alt-svc": 83 b"clear";
    b"authorization": 84 b"";
    b"content-security-policy": 85 b"script-src 'none'; object-src 'none'; base-uri 'none'";
    b"early-data": 86 b"1";
    b"expect-ct": 87 b"";
    b"forwarded": 88 b"";
    b"if-range": 89 b"";
    b"origin": 90 b"";
    b"purpose": 91 b"prefetch";
    b"server": 92 b"";
    b"timing-allow-origin": 93 b"*";
    b"upgrade-insecure-requests": 94 b"1";
    b"user-agent": 95 b"";
    b"x-forwarded-for": 96 b"";
    b"x-frame-options": 97 b"deny", 98 b"sameorigin";
}
