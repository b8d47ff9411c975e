// Netron takes the focus as it loads, which would scroll the page around it and move the keyboard.
const { focus } = HTMLElement.prototype;
HTMLElement.prototype.focus = function (options) {
  if (window === top || document.hasFocus()) focus.call(this, options);
};
