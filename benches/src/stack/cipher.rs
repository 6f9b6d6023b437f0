//! AES-128-GCM and the header mask, called as directly as the libraries allow.
#![allow(unsafe_code)]

pub const TAG_LEN: usize = 16;

pub trait Cipher: 'static {
    fn new(key: &[u8; 16]) -> Self;
    fn mask(&self, sample: &[u8; 16]) -> [u8; 16];
    /// `out` takes the ciphertext and the tag.
    fn seal(&self, nonce: &[u8; 12], header: &[u8], plain: &[u8], out: &mut [u8]) -> bool;
    /// `out` takes the plaintext.
    fn open(&self, nonce: &[u8; 12], header: &[u8], sealed: &[u8], out: &mut [u8]) -> bool;
}

/// What the two libraries have in common.
macro_rules! keys {
    ($name:ident, $sys:ident) => {
        pub struct $name {
            aead: *mut $sys::EVP_AEAD_CTX,
            mask_key: $sys::AES_KEY,
        }

        impl $name {
            fn with_key(key: &[u8; 16]) -> Self {
                // SAFETY: the key is as long as stated, and AES_KEY holds only integers.
                unsafe {
                    let algorithm = $sys::EVP_aead_aes_128_gcm();
                    let aead = $sys::EVP_AEAD_CTX_new(algorithm, key.as_ptr(), key.len(), TAG_LEN);
                    assert!(!aead.is_null());
                    let mut mask_key = std::mem::zeroed();
                    assert_eq!(
                        $sys::AES_set_encrypt_key(key.as_ptr(), 128, &mut mask_key),
                        0
                    );
                    Self { aead, mask_key }
                }
            }

            fn encrypt_block(&self, block: &[u8; 16]) -> [u8; 16] {
                let mut out = [0; 16];
                // SAFETY: both buffers are one block long.
                unsafe { $sys::AES_encrypt(block.as_ptr(), out.as_mut_ptr(), &self.mask_key) };
                out
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the context came from EVP_AEAD_CTX_new and is not used again.
                unsafe { $sys::EVP_AEAD_CTX_free(self.aead) }
            }
        }
    };
}

keys!(BoringSsl, boring_sys);
#[cfg(feature = "peers")]
keys!(AwsLc, aws_lc_sys);

fn vectors(
    header: &[u8],
    input: &[u8],
    out: &mut [u8],
) -> (boring_sys::CRYPTO_IVEC, boring_sys::CRYPTO_IOVEC) {
    assert_eq!(input.len(), out.len());
    let associated = boring_sys::CRYPTO_IVEC {
        in_: header.as_ptr(),
        len: header.len(),
    };
    let text = boring_sys::CRYPTO_IOVEC {
        out: out.as_mut_ptr(),
        in_: input.as_ptr(),
        len: input.len(),
    };
    (associated, text)
}

/// These are the calls that revquic makes. BoringSSL's other ones wrap them, and cost more.
impl Cipher for BoringSsl {
    fn new(key: &[u8; 16]) -> Self {
        Self::with_key(key)
    }

    fn mask(&self, sample: &[u8; 16]) -> [u8; 16] {
        self.encrypt_block(sample)
    }

    fn seal(&self, nonce: &[u8; 12], header: &[u8], plain: &[u8], out: &mut [u8]) -> bool {
        let (out, tag) = out.split_at_mut(plain.len());
        let (associated, text) = vectors(header, plain, out);
        // SAFETY: every pointer comes with its slice's length.
        1 == unsafe {
            boring_sys::EVP_AEAD_CTX_sealv(
                self.aead,
                &text,
                1,
                tag.as_mut_ptr(),
                &mut 0,
                tag.len(),
                nonce.as_ptr(),
                nonce.len(),
                &associated,
                1,
            )
        }
    }

    fn open(&self, nonce: &[u8; 12], header: &[u8], sealed: &[u8], out: &mut [u8]) -> bool {
        let (text, tag) = sealed.split_at(out.len());
        let (associated, text) = vectors(header, text, out);
        // SAFETY: every pointer comes with its slice's length.
        1 == unsafe {
            boring_sys::EVP_AEAD_CTX_openv_detached(
                self.aead,
                &text,
                1,
                nonce.as_ptr(),
                nonce.len(),
                tag.as_ptr(),
                tag.len(),
                &associated,
                1,
            )
        }
    }
}

#[cfg(feature = "peers")]
impl Cipher for AwsLc {
    fn new(key: &[u8; 16]) -> Self {
        Self::with_key(key)
    }

    fn mask(&self, sample: &[u8; 16]) -> [u8; 16] {
        self.encrypt_block(sample)
    }

    fn seal(&self, nonce: &[u8; 12], header: &[u8], plain: &[u8], out: &mut [u8]) -> bool {
        // SAFETY: every pointer comes with its slice's length.
        1 == unsafe {
            aws_lc_sys::EVP_AEAD_CTX_seal(
                self.aead,
                out.as_mut_ptr(),
                &mut 0,
                out.len(),
                nonce.as_ptr(),
                nonce.len(),
                plain.as_ptr(),
                plain.len(),
                header.as_ptr(),
                header.len(),
            )
        }
    }

    fn open(&self, nonce: &[u8; 12], header: &[u8], sealed: &[u8], out: &mut [u8]) -> bool {
        let (text, tag) = sealed.split_at(out.len());
        // SAFETY: every pointer comes with its slice's length; `out` is as long as `text`.
        1 == unsafe {
            aws_lc_sys::EVP_AEAD_CTX_open_gather(
                self.aead,
                out.as_mut_ptr(),
                nonce.as_ptr(),
                nonce.len(),
                text.as_ptr(),
                text.len(),
                tag.as_ptr(),
                tag.len(),
                header.as_ptr(),
                header.len(),
            )
        }
    }
}
