// Remembers the session's base path, so that a link such as `/runs/ID` opens without another sign-in.
// Local storage belongs to one origin, so a server on another port cannot read it.

const STORAGE_KEY = 'weir-base-path';

export function restoreSession() {
  const { basePath } = document.body.dataset;
  const signInForm = document.querySelector('form[data-requested-path]');
  try {
    const storedBasePath = localStorage.getItem(STORAGE_KEY);
    if (basePath) {
      localStorage.setItem(STORAGE_KEY, basePath);
    } else if (signInForm && storedBasePath && location.pathname.startsWith(`${storedBasePath}/`)) {
      localStorage.removeItem(STORAGE_KEY);
    } else if (signInForm && storedBasePath) {
      location.replace(storedBasePath + signInForm.getAttribute('data-requested-path') + location.hash);
    }
  } catch {
    // The browser blocks storage, so such a link shows the sign-in form.
  }
}
