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

macro_rules! cipher {
    ($name:ident, $sys:ident) => {
        pub struct $name {
            aead: *mut $sys::EVP_AEAD_CTX,
            mask_key: $sys::AES_KEY,
        }

        impl Cipher for $name {
            fn new(key: &[u8; 16]) -> Self {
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

            fn mask(&self, sample: &[u8; 16]) -> [u8; 16] {
                let mut mask = [0; 16];
                // SAFETY: both buffers are one block long.
                unsafe { $sys::AES_encrypt(sample.as_ptr(), mask.as_mut_ptr(), &self.mask_key) };
                mask
            }

            fn seal(&self, nonce: &[u8; 12], header: &[u8], plain: &[u8], out: &mut [u8]) -> bool {
                // SAFETY: every pointer comes with its slice's length.
                1 == unsafe {
                    $sys::EVP_AEAD_CTX_seal(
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
                    $sys::EVP_AEAD_CTX_open_gather(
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

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the context came from EVP_AEAD_CTX_new and is not used again.
                unsafe { $sys::EVP_AEAD_CTX_free(self.aead) }
            }
        }
    };
}

cipher!(BoringSsl, boring_sys);
#[cfg(feature = "peers")]
cipher!(AwsLc, aws_lc_sys);
